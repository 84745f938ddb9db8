"""Convert the part of a model that scores at serving time to ONNX. Attention is left out."""

import logging
import warnings
from itertools import groupby
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from dib_model.batch import BY_HEAD, COLUMNS, NUMBER_STEP, PADDING, Batch, score_names
from dib_model.methods.base import Method
from dib_model.model import Model

AUDITED_ROWS, TOLERANCE = 256, 1e-4


class Served(nn.Module):
    """Computes `Model.relevance` and its score in operations that ONNX runs quickly, on any number
    of rows."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, method = model, model.method
        # Keep only the embedding blocks that the model reads at serving time.
        reads_all = type(method).offset is not Method.offset or model.heads
        self.dims = model.block_dims(False)[: None if reads_all else len(method.passes[0])]
        self.weight = nn.Buffer(model.table.weight[:, : sum(self.dims)].clone())

    def forward(self, ids: Tensor, clicks: Tensor, popularity: Tensor) -> list[Tensor]:
        """Return each score [rows], given `ids` [rows, slots] and the items' statistics [rows].

        A list field's embedding is the mean over its slots that are not padding.
        """
        model, method = self.model, self.model.method
        ids, fields, start = model.visible_ids(ids), [], 0
        table_ids = model.table.without_numbers(ids)
        for width, same_width in groupby(model.layout.id_widths):
            count = len(list(same_width))
            slots = table_ids[:, start : (start := start + count * width)]
            slots = slots.unflatten(1, (count, width))
            embeddings = nn.functional.embedding(slots, self.weight)
            lengths = (slots != PADDING).float().sum(2, keepdim=True)
            fields.append(embeddings[:, :, 0] if width == 1 else embeddings.sum(2) / lengths)
        embeddings, zeros = torch.cat(fields, 1), torch.zeros_like(ids[:, 0])
        for run, numbers, weight in model.numbers.by_run(ids):
            added = (numbers.transpose(0, 1) @ weight[:, :, : sum(self.dims)]).transpose(0, 1)
            parts = (
                embeddings[:, : run.start],
                embeddings[:, run] + added,
                embeddings[:, run.stop :],
            )
            embeddings = torch.cat([part for part in parts if part.shape[1]], 1)
        blocks, columns = embeddings.split(self.dims, 2), dict.fromkeys([*COLUMNS, *BY_HEAD], zeros)
        columns |= {"clicks": clicks, "popularity": popularity}
        logit = model.base_logit + method.offset(blocks, Batch(ids, **columns))
        if method.learns:
            logit = logit + model.backbone(blocks, method.passes[:1])[0]
        if model.ranker:
            logit = logit + model.ranker(blocks[-1])
        if not (heads := model.heads):
            return [method.score(logit)]
        logits = heads.logits(*model.head_vectors(blocks), logit - model.base_logit)
        return [method.score(logit), *heads.scores(logits, logit).unbind(1)]


class ServedByIds(Served):
    """Takes only ids as input. It serves the methods that learn, which read no item statistics."""

    def forward(self, ids: Tensor) -> list[Tensor]:  # type: ignore[override]
        return super().forward(ids, ids[:, 0], ids[:, 0])


def write_onnx(model: Model, path: Path) -> None:
    """Write the model's serving pass to `path` as ONNX.

    The weights go into a second file beside it, since ONNX's own file holds 2 GB at most.
    """
    inputs = {"ids": model.unseen.repeat(3, 1)}
    if not model.method.learns:
        inputs |= {"clicks": torch.zeros(3), "popularity": torch.zeros(3)}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            (ServedByIds if model.method.learns else Served)(model).eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=score_names(model.layout.heads),
            dynamic_shapes=[{0: "rows"}] * len(inputs),
            external_data=True,
            verbose=False,
        )


def onnx_faults(model: Model, path: Path) -> list[str]:
    """Score random rows with the ONNX file and with the model. Return a message if they differ."""
    layout, generator = model.layout, torch.Generator().manual_seed(0)
    first_ids, sizes = (
        torch.tensor(by_field).repeat_interleave(torch.tensor(layout.widths))
        for by_field in (layout.offsets[:-1], layout.sizes)
    )
    ids = first_ids + torch.randint(2**62, (AUDITED_ROWS, len(sizes)), generator=generator) % sizes
    numbers = (torch.randn(ids.shape, generator=generator) / NUMBER_STEP).long()
    ids = numbers.index_copy(1, model.table.id_slots, model.table.without_numbers(ids))
    statistic = torch.rand(AUDITED_ROWS, generator=generator)
    batch = Batch.of(ids.int(), clicks=statistic, popularity=statistic)
    session = onnxruntime.InferenceSession(path)
    feed = {
        onnx_input.name: getattr(batch, onnx_input.name).numpy()
        for onnx_input in session.get_inputs()
    }
    exported = torch.stack(list(map(torch.from_numpy, session.run(None, feed))))
    predictions = model.predictions(batch)
    expected = torch.stack([predictions[name] for name in score_names(layout.heads)])
    gap = float(((exported - expected).abs() / expected.clamp(min=1)).max())
    return (
        [] if gap < TOLERANCE else [f"ONNX gives scores that differ from the model's by {gap:.2g}"]
    )
