"""One training step, on one rank or many.

A method's light terms are the loss terms that have small weights. They are taken at every n-th
step, at n times their weight, and the steps between run only the served pass. Choosing steps, not
rows, keeps shapes fixed and is the same on any rank.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from dib_model.backbones.base import total
from dib_model.batch import Batch
from dib_model.collectives import Collectives
from dib_model.embedding import RowAdagrad
from dib_model.heads import HEAD_DIM
from dib_model.model import Model
from dib_model.ordered_bins import OrderedBins

# Attention and the weight of the ranker's copy must settle before the embeddings absorb them.
EXPOSURE_SPEEDUP = 5
# The weights that read a head's dimensions could otherwise grow, and undo the embeddings' prior.
HEAD_SLOWDOWN = 10
NORM = "‖z‖²"
ESTIMATED_FROM_ROWS = 1_000_000  # see `light_terms_every`
LIGHT_TERMS_EVERY = 4


class DivergedError(ArithmeticError):
    """The loss is no longer a finite number."""


def light_terms_every(model: Model, epoch_rows: int) -> int:
    """Return n, such that every n-th step takes the method's light terms.

    By default an epoch of under `ESTIMATED_FROM_ROWS` rows takes them at every step: it is quick
    anyway, and averages out less noise.
    """
    if not model.has_light_terms:
        return 1
    automatic = LIGHT_TERMS_EVERY if epoch_rows >= ESTIMATED_FROM_ROWS else 1
    return model.settings.light_terms_every or automatic


def embedding_prior(model: Model, epoch_rows: int) -> float:
    """Return the precision of the prior on embeddings: the configured one, or else a default.

    The default is 8 up to 10,000 rows, rising to 25 at 300,000. The stronger prior ranks better,
    but a short training cannot grow its weights against it. A sampled item is no evidence against
    which to hold a strong prior, so pairwise methods keep 8.
    """
    if (configured := model.settings.embedding_prior) is not None:
        return configured
    growth = 1 if model.method.is_pairwise else (epoch_rows / 10_000) ** (1 / 3)
    return min(max(8 * growth, 8), 25)


def adagrad_parts(model: Model) -> list[int]:
    """Return the widths of the parts of an embedding that are trained by different losses."""
    method = model.method
    parts = list(method.blocks) if method.copies_ranker else [sum(method.blocks)]
    parts += [HEAD_DIM] * len(model.layout.heads)
    return parts + ([model.ranker.dim] if model.ranker else [])


class Stepper:
    """Takes training steps, with row-wise Adagrad for the embeddings and Adam for other weights."""

    steps_per_check = 1  # steps between checks that the loss is finite, which make the host wait

    def __init__(self, model: Model, collectives: Collectives, epoch_rows: int) -> None:
        self.model, self.collectives = model, collectives
        self.epoch_rows, self.rows_done, self.steps_done = epoch_rows, 0, 0
        self.cycle = light_terms_every(model, epoch_rows)
        settings, on_gpu = model.settings, model.device.type == "cuda"
        self.weights = model.term_weights | {NORM: settings.beta * settings.has_term("d")}
        layers = list(model.backbone.parameters())
        exposure = list(model.attention.parameters()) if model.attention else []
        if model.ranker:
            layers += [*model.ranker.factorisation.product, *model.ranker.factorisation.bias]
            exposure += model.ranker.parameters(recurse=False)
        groups: list[dict] = [{"params": layers, "weight_decay": settings.dense_prior / epoch_rows}]
        if model.ranker:
            rate = settings.learning_rate * model.ranker.strength_scale
            groups.append(groups[0] | {"params": [model.ranker.factorisation.strength], "lr": rate})
        prior = embedding_prior(model, epoch_rows)
        if model.layout.with_numbers:
            groups.append({"params": [*model.numbers.weights], "weight_decay": prior / epoch_rows})
        if heads := model.heads:
            exposure += [heads.shift, heads.click_weight]
            readers, rate = [heads.strength, heads.product, heads.bias], settings.learning_rate
            groups.append(groups[0] | {"params": readers, "lr": rate / HEAD_SLOWDOWN})
        if exposure:
            rate = settings.learning_rate * EXPOSURE_SPEEDUP
            groups.append({"params": exposure, "lr": rate, "weight_decay": 1 / epoch_rows})
        self.dense = torch.optim.Adam(
            groups, lr=settings.learning_rate, fused=True, capturable=on_gpu
        )
        self.sparse = RowAdagrad(model.table, settings, prior, adagrad_parts(model))
        self.bins = OrderedBins(model.table) if model.layout.numeric else None

        # The loss terms and all dense gradients are views of one buffer: one allreduce a step.
        self.parameters = list(model.parameters())
        sizes = [len(self.weights), *(parameter.numel() for parameter in self.parameters)]
        self.buffer = model.base_logit.new_zeros(sum(sizes))
        self.terms, *gradients = self.buffer.split(sizes)
        self.sums = [self.terms, *map(Tensor.view_as, gradients, self.parameters, strict=True)]
        for parameter, gradient in zip(self.parameters, self.sums[1:], strict=True):
            parameter.grad = gradient
        # Kept between steps: above 32 MB, fresh memory is paged in anew for each allocation.
        self.by_field = self.buffer.new_empty(0)
        self.method_weights = self.buffer.new_tensor([*model.term_weights.values()])
        self.method_weights[1:] *= self.cycle
        self.is_mixed = on_gpu and self.buffer.dtype == torch.float32

    @property
    def served_only(self) -> bool:
        """Whether the step that comes next leaves out the light terms."""
        return self.steps_done % self.cycle != 0

    def with_visible_fields(self, batch: Batch) -> Batch:
        """Return the batch with the fields hidden that the model must not read."""
        return replace(batch, ids=self.model.visible_ids(batch.ids))

    def gradients(
        self, batch: Batch, counted: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Run the forward and backward pass on a batch, or on the rows that `counted` marks.

        Return two lists. The first lines up with `self.sums`: the summed loss terms, then each
        dense parameter's gradient. The second has the gradient of each embedding block.

        On a GPU the backbone works in bfloat16. Losses, weights and updates never do.
        """
        model, exact, served_only = self.model, self.buffer.dtype, self.served_only
        working_dtype = torch.bfloat16 if self.is_mixed else exact
        blocks = [
            block.to(working_dtype).requires_grad_()
            for block in model.blocks(batch.ids, served_only)
        ]
        with torch.autocast(model.device.type, torch.bfloat16, enabled=self.is_mixed):
            by_row = model.terms(blocks, batch, served_only)
        weight = batch.log_weight.exp() * (1 if counted is None else counted)
        by_row = [t * weight[:: len(weight) // len(t)] for t in by_row]
        terms = torch.stack([t.sum(dtype=exact) for t in by_row])
        terms = pad(terms, (0, len(self.method_weights) - len(terms)))
        grads = torch.autograd.grad(
            terms, [*blocks, *self.parameters], self.method_weights, materialize_grads=True
        )
        gradients, squares = ([gradient.to(exact) for gradient in grads[: len(blocks)]], [])
        for served in model.method.passes[0]:
            z = blocks[served].detach().to(exact)
            if counted is not None:
                z = z * counted[:, None, None]
            squares.append(z.flatten() @ z.flatten())
            gradients[served] = gradients[served].add(z, alpha=2 * self.weights[NORM])
        return [torch.cat([terms.detach(), total(squares)[None]]), *grads[len(blocks) :]], gradients

    def backward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Sum the loss terms and dense gradients over this rank's rows, into the buffer.

        Return the touched table rows and their gradients, in the blocks that the step reads.
        """
        model = self.model
        self.buffer.zero_()
        dim = sum(model.block_dims(self.served_only))
        shape = len(batch), len(model.layout.sizes), dim
        gradient = self.by_field.resize_(0).resize_(shape)  # reallocates only to grow
        batch = self.with_visible_fields(batch)
        model.table.fetch(batch.ids, dim)
        for rows in model.slices(len(batch)):
            parts, gradients = self.gradients(batch[rows])
            for running_sum, part in zip(self.sums, parts, strict=True):
                running_sum += part
            torch.cat(gradients, 2, out=gradient[rows])
        model.numbers.backward(batch.ids, gradient)
        return model.table.row_gradients(batch.ids, gradient)

    def update_rows(self, touched: Tensor, gradient: Tensor, epochs: Tensor | float) -> None:
        """Update the touched embeddings. A numeric field's bins share a smoothed gradient."""
        if self.bins:
            gradient, bin_gradient = self.bins.split(touched, gradient)
            self.sparse.step(self.bins.own_rows, bin_gradient, epochs)
        self.sparse.step(touched, gradient, epochs)

    def update_dense(self, global_rows: Tensor | int) -> Tensor:
        """Take an Adam step with the buffer's gradients averaged over `global_rows`.

        Return the loss terms, still as sums.
        """
        terms = self.terms.clone()
        self.buffer /= global_rows
        self.dense.step()
        return terms

    def step(self, batch: Batch, global_rows: int) -> Tensor:
        """Train on this rank's part of a global batch, and count the step and its rows.

        Return each loss term's sum over the global batch, or zero for a term that was left out.
        """
        self.rows_done += global_rows
        terms = self.train(batch, global_rows, self.rows_done / self.epoch_rows)
        self.steps_done += 1
        return terms

    def train(self, batch: Batch, global_rows: int, epochs: float) -> Tensor:
        """Compute the gradients, sum them over the ranks and update all weights.

        `epochs` is how far training has come. Return the summed loss terms.
        """
        touched, gradient = self.backward(batch.to(self.model.device))
        touched, gradient = self.model.table.summed(
            self.collectives, self.buffer, touched, gradient
        )
        self.update_rows(touched, gradient, epochs)
        return self.update_dense(global_rows)
