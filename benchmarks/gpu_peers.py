"""DIB in three masked passes on a GPU, in bfloat16, with torch alone. Both peers use dib's feed."""

from functools import partial
from itertools import cycle

import torch
from torch import Tensor, nn

from benchmarks.masked import masked_dib
from dib_model.batch import PADDING, Batch, Layout
from dib_model.embedding import INITIAL_SCALE, EmbeddingTable, RowAdagrad
from dib_model.feed import Feed
from dib_model.graphs import Replayed, compiled, side_by_side
from dib_model.settings import Settings

GPU = torch.device("cuda")


class CompiledPeer:
    """What torch offers: an `nn.Embedding`, `torch.compile` with CUDA graphs, and fused Adam."""

    def __init__(self, settings: Settings, layout: Layout, like: Batch, stacks: bool) -> None:
        self.feed = Feed([like.ids, like.label], GPU)
        table = nn.Embedding(layout.offsets[-1], settings.dim, device=GPU)
        nn.init.normal_(table.weight, std=INITIAL_SCALE)
        dense = masked_dib(settings, layout, stacks).to(GPU)
        parameters = [table.weight, *dense.parameters()]
        self.optimizer = torch.optim.Adam(parameters, settings.learning_rate, fused=True)

        @torch.compile(mode="reduce-overhead", dynamic=False)
        def loss(ids: Tensor, label: Tensor) -> Tensor:
            with torch.autocast(GPU.type, torch.bfloat16):
                return dense(table(ids).flatten(1).bfloat16(), label)

        self.loss = loss

    def step(self, batch: Batch, _: int) -> Tensor:
        self.feed.load([batch.ids, batch.label])
        self.optimizer.zero_grad()
        loss = self.loss(*self.feed.tensors)
        loss.backward()
        self.optimizer.step()
        return loss.detach()


class GraphedPeer:
    """The compiled passes with all of dib's tuning but the block form: updates by row, both
    optimisers at once, the whole step as one CUDA graph, and `light_terms_every` if it is set."""

    def __init__(self, settings: Settings, layout: Layout, like: Batch, stacks: bool) -> None:
        self.feed = Feed([like.ids, like.label], GPU)
        self.feed.load([like.ids, like.label])
        ids, label = self.feed.tensors
        table = EmbeddingTable(layout, EmbeddingTable.initial_weight(layout, settings.dim)).to(GPU)
        dense = masked_dib(settings, layout, stacks).to(GPU)
        loss_of = torch.compile(dense, fullgraph=True, dynamic=False)
        optimizer = torch.optim.Adam(
            dense.parameters(), settings.learning_rate, fused=True, capturable=True
        )

        def row_gradients(gradient: Tensor) -> tuple[Tensor, Tensor]:
            summed = gradient.float().view(*ids.shape, -1) * len(ids)
            return table.padded_row_gradients(ids, summed)

        lookup = compiled(lambda: table.lookup(ids).flatten(1).bfloat16())
        touched, gradient = row_gradients(lookup())
        by_row, epochs = compiled(row_gradients, lookup()), torch.zeros((), device=GPU)
        sparse = RowAdagrad(table, settings, prior=8, part_dims=[settings.dim])
        update_rows = compiled(sparse.step, touched.fill_(PADDING), gradient.zero_(), epochs)

        def work(light: int) -> Tensor:
            optimizer.zero_grad()
            x = lookup().requires_grad_()
            with torch.autocast(GPU.type, torch.bfloat16):
                loss = loss_of(x, label, light)
            loss.backward()
            side_by_side(lambda: update_rows(*by_row(x.grad), epochs), optimizer.step)
            return loss.detach()

        every = settings.light_terms_every or 1
        full, served_only = (Replayed(partial(work, light)) for light in (every, 0))
        self.replays = cycle([full, *[served_only] * (every - 1)])

    def step(self, batch: Batch, _: int) -> Tensor:
        self.feed.load([batch.ids, batch.label])
        return next(self.replays)()
