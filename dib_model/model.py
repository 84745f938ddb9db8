"""A whole model: table, backbone, position term and calibration."""

import math
from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor, nn

from dib_model.backbones.base import Backbone
from dib_model.batch import Batch, Layout
from dib_model.embedding import EmbeddingTable
from dib_model.exposure import PositionTerm
from dib_model.methods.base import Method, Outputs
from dib_model.settings import Settings

# Rows are taken in slices of about this many embedding values, so activations stay in cache.
SLICE_VALUES = 2**20


class Model(nn.Module):
    base_logit: Tensor  # of the click rate among examined rows
    calibration: Tensor  # slope and intercept, from the logit as shown to `probability`

    def __init__(self, settings: Settings, layout: Layout, table: Tensor | None = None) -> None:
        """A model drawn from `settings.seed`, with the embedding `table` if one is given."""
        super().__init__()
        self.settings, self.layout = settings, layout
        self.method: Method = import_module(f"dib_model.methods.{settings.method}").METHOD(settings)
        backbone = import_module(f"dib_model.backbones.{settings.backbone}").BACKBONE
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.backbone: Backbone = backbone(settings, layout, self.method.blocks)
            if table is None:
                table = EmbeddingTable.initial_weight(layout, settings.dim)
        self.table = EmbeddingTable(layout, table)
        fitting = SLICE_VALUES // (len(layout.sizes) * settings.dim)
        self.slice_rows = 2 ** int(math.log2(min(max(fitting, 128), 2048)))
        has_positions = settings.position_term and layout.positions > 1
        self.position_term = PositionTerm(layout.positions) if has_positions else None
        self.register_buffer("base_logit", torch.zeros(()))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0], dtype=torch.float64))

    def start_from(self, shown: Tensor, clicks: float, examination: Tensor) -> None:
        """Begin at the log's rates. `shown` and `examination` are by position code."""
        if self.position_term is None:
            examination = torch.ones_like(examination)
        else:
            examination = examination / examination.max()
            self.position_term.start_from(examination)
        rate = (clicks + 0.5) / (shown @ examination + 1)
        self.base_logit.copy_(rate.clamp(max=0.95).logit())

    def slices(self, rows: int) -> list[slice]:
        return [slice(at, at + self.slice_rows) for at in range(0, rows, self.slice_rows)]

    def blocks(self, ids: Tensor) -> list[Tensor]:
        """[rows, fields, block's dim] for each block."""
        return [b.contiguous() for b in self.table.lookup(ids).split(list(self.method.blocks), 2)]

    def as_shown(self, logit: Tensor, batch: Batch) -> Tensor:
        if self.position_term is None:
            return logit
        return self.position_term(logit, batch.position)

    def forward(self, blocks: Sequence[Tensor], batch: Batch) -> Outputs:
        logits = self.backbone(blocks, self.method.passes) + self.base_logit
        prior = self.as_shown(self.base_logit.expand(len(batch)), batch).detach()
        return Outputs(self.as_shown(logits, batch), prior)

    @torch.no_grad()
    def relevance(self, ids: Tensor) -> Tensor:
        """[rows]: the logit of the unbiased component alone."""
        logit = self.base_logit.new_empty(len(ids))
        for rows in self.slices(len(ids)):
            logit[rows] = self.backbone(self.blocks(ids[rows]), self.method.passes[:1])[0]
        return logit + self.base_logit

    @torch.no_grad()
    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each row's score, and its calibrated chance of a click as it was shown."""
        # Kernels round a ragged tail differently. Whole slices make a row's score the same to the
        # last bit, whatever rows it is scored with.
        rows = len(batch)
        batch = batch[torch.arange(rows + -rows % self.slice_rows).clamp(max=rows - 1)]
        logit = self.relevance(batch.ids)
        slope, intercept = self.calibration
        shown = slope * self.as_shown(logit, batch).double() + intercept
        return logit.double().sigmoid()[:rows], shown.sigmoid()[:rows]
