"""Convert the part of a model that scores at serving time to ONNX. Attention is left out."""

import logging
import warnings
from itertools import groupby
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from dib_model.batch import COLUMNS, PADDING, Batch
from dib_model.methods.base import Method
from dib_model.model import Model

AUDITED_ROWS, TOLERANCE = 256, 1e-4


class Served(nn.Module):
    """Computes `Model.relevance` and its score in operations that ONNX runs quickly, on any number
    of rows."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, method = model, model.method
        # Keep only the embedding blocks that the method reads at serving time.
        reads_all = type(method).offset is not Method.offset
        self.dims = list(method.blocks[: None if reads_all else len(method.passes[0])])
        if model.ranker:
            self.dims.append(model.ranker.dim)
        self.weight = nn.Buffer(model.table.weight[:, : sum(self.dims)].clone())

    def forward(self, ids: Tensor, clicks: Tensor, popularity: Tensor) -> Tensor:
        """Return the scores [rows], given `ids` [rows, slots] and the items' statistics [rows].

        A list field's embedding is the mean over its slots that are not padding.
        """
        model, method = self.model, self.model.method
        ids, fields, start = model.visible_ids(ids), [], 0
        for width, same_width in groupby(model.layout.widths):
            count = len(list(same_width))
            slots = ids[:, start : (start := start + count * width)].unflatten(1, (count, width))
            embeddings = nn.functional.embedding(slots, self.weight)
            lengths = (slots != PADDING).float().sum(2, keepdim=True)
            fields.append(embeddings[:, :, 0] if width == 1 else embeddings.sum(2) / lengths)
        blocks, zeros = torch.cat(fields, 1).split(self.dims, 2), torch.zeros_like(ids[:, 0])
        columns = dict.fromkeys(COLUMNS, zeros) | {"clicks": clicks, "popularity": popularity}
        logit = model.base_logit + method.offset(blocks, Batch(ids, **columns))
        if method.learns:
            logit = logit + model.backbone(blocks, method.passes[:1])[0]
        if model.ranker:
            logit = logit + model.ranker(blocks[-1])
        return method.score(logit)


class ServedByIds(Served):
    """Takes only ids as input. It serves the methods that learn, which read no item statistics."""

    def forward(self, ids: Tensor) -> Tensor:  # type: ignore[override]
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
            output_names=["score"],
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
    statistic = torch.rand(AUDITED_ROWS, generator=generator)
    batch = Batch.of(ids.int(), clicks=statistic, popularity=statistic)
    session = onnxruntime.InferenceSession(path)
    feed = {
        onnx_input.name: getattr(batch, onnx_input.name).numpy()
        for onnx_input in session.get_inputs()
    }
    exported, expected = torch.from_numpy(session.run(None, feed)[0]), model.predict(batch)[0]
    gap = float(((exported - expected).abs() / expected.clamp(min=1)).max())
    return (
        [] if gap < TOLERANCE else [f"ONNX gives scores that differ from the model's by {gap:.2g}"]
    )
