"""The whole click model: embedding table, backbone, ranker's copy, attention and calibration.

Each field's embedding is cut into blocks, such as the unbiased part z and the biased part r. A pass
runs the backbone on some of those blocks, and the method's first pass is the one that is served. A
logit "as shown" also accounts for how the row was shown, such as its position.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from dib_model import ranker_copy
from dib_model.attention import STARTING_TRUST, Attention, log_popularity, logit_of_product
from dib_model.backbones.base import Backbone, total
from dib_model.batch import PAIR, Batch, Layout, LogTotals, prediction_names
from dib_model.collectives import Collectives
from dib_model.embedding import EmbeddingTable
from dib_model.heads import Heads
from dib_model.methods.base import Outputs, cross_entropy, logged_and_sampled, method_named
from dib_model.numbers import Numbers
from dib_model.ranker_copy import RankerCopy
from dib_model.settings import Settings
from dib_model.sharding import ShardedTable

# Rows are taken in slices of about this many embedding values, so activations stay in cache.
SLICE_VALUES = 2**20
GPU_SLICES = 32  # a slice on a GPU is this many times as long
MAX_CLICK_WEIGHT = 20  # the limit on a pairwise method's weight of 1 / P(examined)


class Logits(NamedTuple):
    """What the model computes for some rows, before calibration."""

    relevance: Tensor
    shown: Tensor  # the logit of a click on the row as it was shown
    heads: Tensor  # [rows, heads]
    log_look: Tensor  # these two are the logarithms of chances, as the row was shown
    log_click: Tensor


class Model(nn.Module):
    """Predicts clicks, keeping an item's relevance apart from the effects of how it was shown."""

    base_logit: Tensor  # the logit of the click rate among examined rows
    calibration: Tensor  # slope and intercept, from the logit as shown to `probability`
    is_pair_slot: Tensor  # [slots]: whether the slot's field combines the item with something else
    unseen: Tensor  # [slots]: the ids of a row in which every value is unseen

    def __init__(
        self,
        settings: Settings,
        layout: Layout,
        table: Tensor | None = None,
        owners: Collectives | None = None,
    ) -> None:
        """Build a model with random weights drawn from `settings.seed`.

        If `table` is given, it becomes the embedding table. If `owners` has several ranks, each
        holds a shard of the table, and all of them must use the model together.
        """
        super().__init__()
        owners = owners or Collectives()
        self.method = method = method_named(settings.method)(settings, layout)
        layout = layout if method.takes_outcomes() else replace(layout, heads=())
        self.settings, self.layout = settings, layout
        self.samples_items = method.in_pairs or settings.sampled_negatives > 0
        self.is_pointwise = method.learns and not method.is_pairwise
        conformity = settings.conformity if settings.debiases else 0
        self.conformity = conformity if self.is_pointwise else method.popularity_weight
        # With sampled negatives z itself learns what is shown, and r would add nothing.
        has_copy = method.copies_ranker and not settings.sampled_negatives
        self.heads = Heads(layout, method.blocks[0]) if layout.heads else None
        head_dim = self.heads.dim if self.heads else 0
        self.dim = sum(method.blocks) + head_dim + settings.ranker_dim * has_copy
        # The heads' block lies beyond those of the light terms, so no step can leave those out.
        self.has_light_terms = method.has_light_terms and not self.heads
        self.numbers = Numbers(layout, self.dim)
        backbone = import_module(f"dib_model.backbones.{settings.backbone}").BACKBONE
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.backbone: Backbone = backbone(settings, layout, method.blocks)
            self.ranker = RankerCopy(settings, layout) if has_copy else None
            if table is None:
                table = EmbeddingTable.initial_weight(layout, self.dim, owners.rank, owners.size)
        self.table = (ShardedTable if owners.size > 1 else EmbeddingTable)(layout, table, owners)
        rows_that_fit = SLICE_VALUES // (len(layout.sizes) * self.dim)
        self.cached_rows = 2 ** int(math.log2(min(max(rows_that_fit, 128), 2048)))
        has_positions_or_contexts = layout.positions > 1 or layout.contexts > 1
        has_attention = has_positions_or_contexts and settings.position_term and settings.debiases
        self.attention = Attention(layout) if has_attention else None
        self.register_buffer("base_logit", torch.zeros(()))
        self.register_buffer("calibration", torch.tensor([1.0, 0.0], dtype=torch.float64))
        self.register_buffer("is_pair_slot", torch.tensor(layout.slots_of(PAIR)), persistent=False)
        self.register_buffer("unseen", torch.tensor(layout.unseen).int(), persistent=False)

    def start_from(self, totals: LogTotals) -> None:
        """Initialise the base click rate, attention and the ranker's copy from the log's totals."""
        shown = examined = torch.Tensor(totals.shown)
        if self.attention:
            curve, after_click = torch.Tensor(totals.examination), torch.Tensor(totals.after_click)
            self.attention.start_from(curve, shown, after_click)
            examined = shown * self.attention.log_examination().detach().exp()
        if self.ranker:
            self.ranker.start_from(totals)
        if self.is_pointwise:
            rows = examined.sum() + totals.clicks * self.settings.sampled_negatives
            rate = ((totals.clicks + 0.5) / (rows + 1)).clamp(max=0.95)
            self.base_logit.copy_(rate.logit())
            if self.attention and self.layout.positions > 1:
                self.attention.usual_trust.copy_((STARTING_TRUST * rate).logit())
        if self.heads:
            logged_rows = (
                totals.rows - totals.clicks
            ) / self.settings.negative_share + totals.clicks
            looks = float(examined.sum() / shown.sum())
            self.heads.start_from(totals.outcomes, looks, totals.clicks / logged_rows)

    @property
    def term_weights(self) -> dict[str, float]:
        """The name and weight of each loss term that `terms` returns, in the same order."""
        heads = [f"outcome {head.name}" for head in self.layout.heads]
        others = [*[ranker_copy.TERM] * bool(self.ranker), *heads]
        return self.method.weights | dict.fromkeys(others, 1.0)

    @property
    def device(self) -> torch.device:
        return self.base_logit.device

    @property
    def slice_rows(self) -> int:
        """The number of rows that go through the network at once on this device."""
        return self.cached_rows * (GPU_SLICES if self.base_logit.is_cuda else 1)

    def slices(self, rows: int) -> list[slice]:
        """Cut a batch of `rows` rows into consecutive slices of at most `slice_rows`."""
        return [slice(at, at + self.slice_rows) for at in range(0, rows, self.slice_rows)]

    def block_dims(self, served_only: bool) -> list[int]:
        """Return the width of each block to look up: the method's, the heads' and the ranker's.

        With `served_only`, leave out the blocks that only the method's light terms read.
        """
        method = self.method
        drops_unserved = served_only and self.has_light_terms
        method_dims = method.blocks[: len(method.passes[0]) if drops_unserved else None]
        return [*method_dims, *(part.dim for part in (self.heads, self.ranker) if part)]

    def blocks(self, ids: Tensor, served_only: bool = False) -> list[Tensor]:
        """Look up the embeddings of `ids`, and return [rows, fields, block's dim] for each
        block."""
        dims = self.block_dims(served_only)
        embeddings = self.numbers.add_to(self.table.lookup(ids, sum(dims)), ids)
        return [block.contiguous() for block in embeddings.split(dims, 2)]

    def head_vectors(self, blocks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the user's vector and the item's, as the heads read them."""
        assert self.heads
        return self.heads.vectors(blocks[0], blocks[len(self.method.blocks)])

    def without_pair_fields(self, ids: Tensor) -> Tensor:
        """Return `ids` with every pair field set to its unseen value.

        A pair field combines the item with the user or the context, so only logged rows have it.
        """
        return torch.where(self.is_pair_slot, self.unseen, ids)

    def visible_ids(self, ids: Tensor) -> Tensor:
        """Return the ids that the model may read, hiding pair fields if it trains on sampled items.

        Sampled rows have no pair fields of their own, so those fields would give them away.
        """
        return self.without_pair_fields(ids) if self.samples_items else ids

    def log_look_factors(self, batch: Batch) -> list[Tensor]:
        """Return the logarithms of attention and conformity, which make the chance of a look."""
        log_factors = [self.attention.log_examined(batch)] if self.attention else []
        if self.conformity:
            log_factors.append(self.conformity * log_popularity(batch.popularity))
        return log_factors

    def as_shown(self, logit: Tensor, batch: Batch) -> Tensor:
        """Turn a relevance logit into the logit of a click on the row as it was shown.

        This applies attention and conformity. The result is not calibrated, and describes the rows
        that training keeps after dropping non-clicks. For a method that is not pointwise, it is the
        logarithm of the score times those factors.
        """
        log_factors = self.log_look_factors(batch)
        if not self.is_pointwise:
            return total([self.method.score(logit).clamp(min=1e-30).log(), *log_factors])
        if self.attention:
            logit = self.attention.with_trust(logit, batch)
        shown = logit_of_product(logit, total(log_factors)) if log_factors else logit
        return shown - math.log(self.settings.negative_share)

    def terms(self, blocks: Sequence[Tensor], batch: Batch, served_only: bool) -> Sequence[Tensor]:
        """Return the unweighted loss terms, each with one value per row or per pair of rows.

        `served_only` leaves out the light terms, those that weigh so little that most steps skip
        them.
        """
        method, own = self.method, blocks[: len(self.method.blocks)]
        passes = method.passes[:1] if served_only else method.passes
        logits = self.backbone(method.as_trained(own, batch), passes).to(self.base_logit)
        logits = logits + (method.offset(own, batch) + self.base_logit)
        if self.ranker:
            vectors = self.ranker.vectors(blocks[-1]).to(logits)
            parts = self.ranker.parts(vectors)
            g, logit = parts.sum(1), logits[0] + (parts.detach() * self.ranker.weights).sum(1)
            shown = self.as_shown(logit + self.ranker.selection(g, batch), batch)
            # An item that was sampled for r alone says nothing about clicks, or other outcomes.
            head_losses = self.head_losses(blocks, logit, shown, batch)
            losses = [cross_entropy(shown, batch.label), *head_losses]
            losses = [loss * (1 - batch.sampled) for loss in losses]
            return [losses[0], self.ranker.loss(vectors, g, batch), *losses[1:]]
        if served_only:
            return [cross_entropy(self.as_shown(logits[0], batch), batch.label)]
        prior = self.as_shown(self.base_logit.expand(len(batch)), batch).detach()
        if self.is_pointwise:
            shown = self.as_shown(logits, batch)
            head_losses = self.head_losses(blocks, logits[0], shown[0], batch)
            return [*method.terms(Outputs(shown, prior, own), batch), *head_losses]
        terms = method.terms(Outputs(logits, prior, own), batch)
        if self.attention is None:
            return terms
        # A pairwise method sees only clicks, so weight each by 1 / P(examined), up to a limit.
        examined = logged_and_sampled(self.attention.log_examined(batch))[0].detach().exp()
        return [term / examined.clamp(min=1 / MAX_CLICK_WEIGHT) for term in terms]

    def head_losses(
        self, blocks: Sequence[Tensor], logit: Tensor, shown: Tensor, batch: Batch
    ) -> list[Tensor]:
        """Return each head's loss by row, given the click's served logit and its logit as shown."""
        if not self.heads:
            return []
        with torch.autocast(self.device.type, enabled=False):
            vectors = self.head_vectors([block.to(logit) for block in blocks])
            logits = self.heads.logits(*vectors, logit - self.base_logit)
        losses = self.heads.losses(logits, *self.log_look_and_click(shown, batch), batch)
        return list((losses * self.logged_rows(batch)).unbind(1))

    def log_look_and_click(self, shown: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the logarithms of the chances of a look and of a click, from `as_shown`."""
        log_look = total([torch.zeros_like(shown), *self.log_look_factors(batch)])
        return log_look, logsigmoid(shown + math.log(self.settings.negative_share))

    def logged_rows(self, batch: Batch) -> Tensor:
        """Return how many rows of the log each row stands for, [rows, 1], as non-clicks are
        dropped."""
        return (batch.label + (1 - batch.label) / self.settings.negative_share)[:, None]

    def relevance(self, batch: Batch) -> Tensor:
        """Return the served logit [rows], which does not depend on how the row was shown."""
        return self.logits(batch).relevance

    @torch.no_grad()
    def logits(self, batch: Batch) -> Logits:
        """Run the model. It reads neither the clicks on a row's page, nor the ranker's score."""
        method, (logit, g) = self.method, self.base_logit.new_zeros(2, len(batch))
        of_heads = logit.new_zeros(len(batch), len(self.layout.heads))
        self.table.fetch(ids := self.visible_ids(batch.ids), sum(self.block_dims(served_only=True)))
        for rows in self.slices(len(batch)):
            batch_slice, blocks = batch[rows], self.blocks(ids[rows], served_only=True)
            if method.learns:
                logit[rows] = self.backbone(blocks, method.passes[:1])[0]
            logit[rows] += method.offset(blocks, batch_slice)
            if self.ranker:
                parts = self.ranker.parts(self.ranker.vectors(blocks[-1]))
                g[rows] = parts.sum(1)
                logit[rows] += parts @ self.ranker.weights
            if self.heads:
                of_heads[rows] = self.heads.logits(*self.head_vectors(blocks), logit[rows])
        logit = with_selection = logit + self.base_logit
        if self.ranker:
            batch = replace(batch, ranker_score=torch.zeros_like(batch.ranker_score))
            with_selection = logit + self.ranker.selection(g, batch)
        if self.attention:
            batch = replace(batch, after_click=self.attention.expected_after_click(batch))
        shown = self.as_shown(with_selection, batch)
        return Logits(logit, shown, of_heads, *self.log_look_and_click(shown, batch))

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return each row's score, and its calibrated chance of a click as it was shown."""
        columns = self.predictions(batch)
        return columns["score"], columns["probability"]

    @torch.no_grad()
    def predictions(self, batch: Batch) -> dict[str, Tensor]:
        """Return each of the `prediction_names`, as [rows]."""
        # Kernels round a ragged tail differently. Whole slices make a row's score the same to the
        # last bit, whatever rows it is scored with.
        rows = len(batch)
        padded_rows = torch.arange(rows + -rows % self.slice_rows, device=self.device)
        logits = self.logits(batch[padded_rows.clamp(max=rows - 1)])
        logit, shown, of_heads, log_look, log_click = (part.double() for part in logits)
        slope, intercept = self.calibration
        shown = slope * shown + intercept
        columns = [self.method.score(logit), shown.sigmoid()]
        if self.heads:
            columns += self.heads.scores(of_heads, logit).unbind(1)
            columns += self.heads.expected(of_heads, log_look, log_click).unbind(1)
        names = prediction_names(self.layout.heads)
        return {name: column[:rows] for name, column in zip(names, columns, strict=True)}
