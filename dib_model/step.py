"""One training step, on one rank or many."""

from dataclasses import replace

import torch
from torch import Tensor

from dib_model.batch import Batch
from dib_model.collectives import Collectives
from dib_model.embedding import RowAdagrad, sum_by_id
from dib_model.model import Model

# The position term has few parameters and must settle before the embeddings absorb its effect.
POSITION_SPEEDUP = 5


class DivergedError(ArithmeticError):
    """The loss is no longer a finite number."""


class Stepper:
    def __init__(self, model: Model, collectives: Collectives, epoch_rows: int) -> None:
        self.model, self.collectives = model, collectives
        self.epoch_rows, self.rows_done = epoch_rows, 0
        settings = model.settings
        self.weights = model.method.weights | {"‖z‖²": settings.beta * settings.has_term("d")}
        groups: list[dict] = [
            {
                "params": list(model.backbone.parameters()),
                "weight_decay": settings.dense_prior / epoch_rows,
            }
        ]
        if model.position_term is not None:
            rate = settings.learning_rate * POSITION_SPEEDUP
            groups.append({"params": list(model.position_term.parameters()), "lr": rate})
        self.dense = torch.optim.Adam(groups, lr=settings.learning_rate, fused=True)
        self.sparse = RowAdagrad(model.table, settings)

        # The loss terms and all dense gradients are views of one buffer: one allreduce a step.
        parameters = list(model.parameters())
        sizes = [len(self.weights), *(parameter.numel() for parameter in parameters)]
        self.buffer = model.base_logit.new_zeros(sum(sizes))
        self.terms, *gradients = self.buffer.split(sizes)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)

    def backward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Sum the loss terms and dense gradients over this rank's rows, into the buffer.

        Returns the touched table rows and their gradients.
        """
        model, method = self.model, self.model.method
        *weights, beta = self.weights.values()
        self.buffer.zero_()
        gradient = self.buffer.new_empty(len(batch), len(model.layout.sizes), model.dim)
        batch = replace(batch, ids=model.visible(batch.ids))
        for rows in model.slices(len(batch)):
            part = batch[rows]
            blocks = [block.requires_grad_() for block in model.blocks(part.ids)]
            terms = torch.stack([t.sum() for t in model.terms(blocks, part)])
            terms.backward(terms.new_tensor(weights))
            with torch.no_grad():
                self.terms[:-1] += terms
                gradients = [block.grad for block in blocks if block.grad is not None]
                for served in method.passes[0]:
                    z = blocks[served]
                    self.terms[-1] += z.flatten() @ z.flatten()
                    gradients[served].add_(z, alpha=2 * beta)
                torch.cat(gradients, 2, out=gradient[rows])
        return model.table.row_gradients(batch.ids, gradient)

    def step(self, batch: Batch, global_rows: int) -> Tensor:
        """Train on this rank's part of a global batch. Returns each term's sum over all of it."""
        touched, gradient = self.backward(batch)
        touched, gradient = self.collectives.exchange(
            {"dense": self.buffer}, {"touched": touched, "row gradients": gradient}
        )
        if self.collectives.size > 1:
            source = torch.arange(len(touched), device=touched.device)
            touched, gradient = sum_by_id(touched, source, gradient)
        terms = self.terms.clone()
        if not terms.isfinite().all():
            raise DivergedError("the loss is not finite")
        self.buffer /= global_rows
        self.dense.step()
        self.rows_done += global_rows
        self.sparse.step(touched, gradient, self.rows_done / self.epoch_rows)
        return terms
