"""The numbers that a field has besides its id: a numeric field's exact value, or a vector.

They are multiplied by a matrix of the field's own, and added to its embedding. As with the table,
autograd is not involved.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby

import torch
from torch import Tensor, nn

from dib_model.batch import NUMBER_STEP, Layout


class Numbers(nn.Module):
    """Neighbouring fields of one width form a run, which is computed at once."""

    def __init__(self, layout: Layout, dim: int) -> None:
        super().__init__()
        starts = list(accumulate(layout.widths, initial=0))
        self.runs: list[tuple[slice, slice]] = []  # each run's fields, and its slots
        self.weights = nn.ParameterList()  # [fields, numbers of a field, dim] for each run
        numbered = enumerate(layout.with_numbers)
        for (_, width), run in groupby(numbered, lambda n: (n[1] - n[0], layout.widths[n[1]])):
            fields = [field for _, field in run]
            first, end = fields[0], fields[-1] + 1
            self.runs.append((slice(first, end), slice(starts[first], starts[end])))
            self.weights.append(torch.zeros(len(fields), width - 1, dim))

    def by_run(self, ids: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield each run's fields, its numbers [rows, fields, numbers], and its weights."""
        for (fields, slots), weight in zip(self.runs, self.weights, strict=True):
            steps = ids[:, slots].unflatten(1, (len(weight), weight.shape[1] + 1))[:, :, 1:]
            yield fields, steps.to(weight.dtype) * NUMBER_STEP, weight

    @torch.no_grad()
    def add_to(self, embeddings: Tensor, ids: Tensor) -> Tensor:
        """Add the numbers' part to the `embeddings` [rows, fields, dim] of `ids`, in place."""
        for fields, numbers, weight in self.by_run(ids):
            weight = weight[:, :, : embeddings.shape[2]]
            if numbers.shape[2] == 1:
                embeddings[:, fields].addcmul_(numbers, weight[:, 0])
            else:
                embeddings[:, fields] += torch.einsum("rfn,fnd->rfd", numbers, weight)
        return embeddings

    def backward(self, ids: Tensor, gradient: Tensor) -> None:
        """Set the weights' gradients from the embeddings' `gradient` [rows, fields, dim]."""
        for fields, numbers, weight in self.by_run(ids):
            assert weight.grad is not None
            summed = numbers.permute(1, 2, 0) @ gradient[:, fields].transpose(0, 1)
            weight.grad[:, :, : gradient.shape[2]] = summed
