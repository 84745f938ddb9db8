"""The training step on one GPU, as a CUDA graph that the host never waits for.

A graph has fixed shapes, so a batch is filled up with repeats of its rows that count for nothing.
Steps with and without the light terms have a graph each.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from dib_model.batch import PADDING, Batch
from dib_model.collectives import Collectives
from dib_model.feed import Feed
from dib_model.graphs import Replayed, compiled, side_by_side
from dib_model.model import Model
from dib_model.step import Stepper

LEAST_CAPACITY = 256
COMPILED_FROM_STEPS = 20_000  # fewer do not repay the compiler's time


def capacity_for(rows: int) -> int:
    """Round a batch's length up, so that batches of about one size share a graph.

    It adds at most an eighth, except that the result is always a multiple of `LEAST_CAPACITY`.
    """
    unit = max(2 ** rows.bit_length() // 16, LEAST_CAPACITY)
    return rows + -rows % unit


def padded_backward(stepper: Stepper, batch: Batch, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Do `Stepper.backward` for the first `rows` rows of `batch`, with fixed shapes.

    The rest of the batch is overwritten with repeats that add nothing to the loss.
    """
    index = torch.arange(len(batch), device=rows.device)
    # Repeats keep pairs together, have finite losses and touch no further table rows.
    # A compiled kernel reads `rows` as 0 in its masked lanes, and would divide by that.
    batch = stepper.with_visible_fields(batch[index % rows.clamp(min=1)])
    sums, gradients = stepper.gradients(batch, counted=index < rows)
    stepper.buffer.copy_(torch.cat([part.flatten() for part in sums]))
    stepper.model.numbers.backward(batch.ids, gradient := torch.cat(gradients, 2))
    return stepper.model.table.padded_row_gradients(batch.ids, gradient)


class GraphedStepper(Stepper):
    """A stepper for a single GPU, which records its step as a CUDA graph and replays it."""

    steps_per_check = 256

    def __init__(self, model: Model, epoch_rows: int, compiles: bool) -> None:
        super().__init__(model, Collectives(), epoch_rows)
        self.compiles, self.capacity = compiles, 0
        self.replays: dict[bool, Replayed] = {}  # by `served_only`

    def train(self, batch: Batch, global_rows: int, epochs: float) -> Tensor:
        """Send the batch to the GPU and replay the step's graph. Return the summed loss terms.

        A batch that exceeds the capacity gets a larger feed, and the graphs are recorded again.
        """
        if not len(batch):
            self.buffer.zero_()
            return self.update_dense(global_rows)
        progress = [global_rows, epochs]
        scalars = torch.tensor([len(batch)]), torch.tensor(progress, dtype=self.buffer.dtype)
        with torch.cuda.device(self.model.device):
            if len(batch) > self.capacity:
                self.capacity = capacity_for(len(batch))
                template = batch[torch.zeros(self.capacity, dtype=torch.int64)]
                self.feed = Feed([*scalars, *vars(template).values()], self.model.device)
                self.replays.clear()
            self.feed.load([*scalars, *vars(batch).values()])
            if self.served_only not in self.replays:
                self.replays[self.served_only] = Replayed(self._work())
            return self.replays[self.served_only]()

    def _work(self) -> Callable[[], Tensor]:
        """Return a function that takes one step on whatever batch the feed holds.

        The current value of `served_only` decides whether that step has the light terms.
        """
        rows, (global_rows, epochs), *columns = self.feed.tensors

        def backward() -> tuple[Tensor, Tensor]:
            return padded_backward(self, Batch(*columns), rows)

        update_rows: Callable[..., None] = self.update_rows
        if self.compiles:
            touched, gradient = backward()
            backward = compiled(backward)
            update_rows = compiled(update_rows, touched.fill_(PADDING), gradient.zero_(), epochs)

        def work() -> Tensor:
            touched, gradient = backward()
            return side_by_side(
                lambda: update_rows(touched, gradient, epochs),
                lambda: self.update_dense(global_rows),
            )

        return work


def stepper_for(model: Model, collectives: Collectives, epoch_rows: int, steps: int) -> Stepper:
    """Return the fastest stepper for a training of about `steps` steps.

    Only a lone GPU can use a CUDA graph, since several ranks exchange tensors of varying length.
    """
    if model.device.type == "cuda" and collectives.size == 1:
        return GraphedStepper(model, epoch_rows, compiles=steps >= COMPILED_FROM_STEPS)
    return Stepper(model, collectives, epoch_rows)
