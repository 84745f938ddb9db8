"""DCN-V2 (Wang et al., 2021) in block form.

A cross layer is x0 ⊙ (W x + b) + x, so a block that is zero in x0 stays zero, and a pass skips it.
Writing x = x0 ⊙ gate turns the layer into gate += W x + b. Products of x0 alone are computed
once for all passes. In the parallel structure the last layer folds into the output weights w:
w · (x0 ⊙ W x) = ((x0 ⊙ w) Wᵀ) · x. All of this is exact.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.linalg import vecdot

from dib_model.backbones.base import (
    Backbone,
    Factors,
    Pass,
    describes_entity,
    total,
    tower,
    weights,
)
from dib_model.batch import ITEM_ID, USER_ID, Layout
from dib_model.settings import Settings

Blocks = dict[int, Tensor]  # [rows, fields * block's dim] for each block of a pass
Product = Callable[[Tensor, Tensor], Tensor]  # matrix product that remembers its results


class LowRankCross(nn.Module):
    """A cross layer whose matrix is W = down @ up, stored in one piece for each block."""

    def __init__(self, widths: Sequence[int], rank: int) -> None:
        super().__init__()
        self.down = weights(sum(widths), [(width, rank) for width in widths])
        self.up = weights(rank, [(rank, width) for width in widths])
        self.bias = nn.ParameterList(torch.zeros(width) for width in widths)

    def start_with(self, block: int, down: Tensor, up: Tensor) -> None:
        """Put down @ up into a diagonal block of W. Blocks use opposite ends of the rank."""
        count = min(len(up), len(self.up[block]))
        used = slice(-count, None) if block else slice(count)
        self.down[block][:, used], self.up[block][used] = down[:, :count], up[:count]

    def forward(self, x: Blocks, gate: Blocks, product: Product) -> Blocks:
        """Return gate + W x for each block."""
        projected = total(product(x[a], self.down[a]) for a in x)
        return {b: torch.addmm(gate[b], projected, self.up[b]) for b in x}

    def folded(self, x0: Blocks, w: nn.ParameterList) -> Callable[[Blocks, Product], Tensor]:
        """Return a function from a pass's x to w · (x0 ⊙ W x), where w is the output weights."""
        readout = {b: x0[b] @ (self.up[b] * w[b]).T for b in x0}
        return lambda x, product: vecdot(
            total(readout[b] for b in x), total(product(x[a], self.down[a]) for a in x)
        )


class FullRankCross(nn.Module):
    """A cross layer with a full matrix W, in which `weight[a][b]` maps block a to block b."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.ParameterList(
            weights(sum(widths), [(source, target) for target in widths]) for source in widths
        )
        self.bias = nn.ParameterList(torch.zeros(width) for width in widths)

    def start_with(self, block: int, down: Tensor, up: Tensor) -> None:
        """Add down @ up to a diagonal block of W."""
        self.weight[block][block] += down @ up

    def forward(self, x: Blocks, gate: Blocks, product: Product) -> Blocks:
        """Return gate + W x for each block."""
        return {b: gate[b] + total(product(x[a], self.weight[a][b]) for a in x) for b in x}

    def folded(self, x0: Blocks, w: nn.ParameterList) -> Callable[[Blocks, Product], Tensor]:
        """Return a function from a pass's x to w · (x0 ⊙ W x), where w is the output weights."""
        weighted = {b: x0[b] * w[b].to(x0[b]) for b in x0}
        readout = cache(lambda a, b: weighted[b] @ self.weight[a][b].T)
        return lambda x, _: total(vecdot(total(readout(a, b) for b in x), x[a]) for a in x)


Cross = LowRankCross | FullRankCross


class DcnV2(Backbone):
    """Cross layers with an MLP beside them (`parallel`) or on top of them (`stacked`)."""

    def __init__(self, settings: Settings, layout: Layout, blocks: Sequence[int]) -> None:
        super().__init__(settings, layout, blocks)
        widths = [len(layout.sizes) * dim for dim in blocks]
        rank = settings.cross_rank
        self.parallel = settings.structure == "parallel"
        self.has_factors = self.parallel and settings.cross_layers == 1 and rank is not None
        self.cross = nn.ParameterList(
            LowRankCross(widths, rank) if rank else FullRankCross(widths)
            for _ in range(settings.cross_layers)
        )
        self.deep = weights(sum(widths), [(width, settings.mlp[0]) for width in widths])
        self.deep_bias = nn.Parameter(torch.zeros(settings.mlp[0]))
        self.tower = tower(settings.mlp)
        self.out = weights(sum(widths), [(width,) for width in widths if self.parallel])
        if self.parallel:
            self._start_as_factorisation(layout, blocks)

    @torch.no_grad()
    def _start_as_factorisation(self, layout: Layout, blocks: Sequence[int]) -> None:
        """Start the last cross layer at user · item, plus faint products of all other fields.

        From random weights, a small log is memorised before any such product is found.
        """
        is_user, is_item = describes_entity(layout, USER_ID), describes_entity(layout, ITEM_ID)
        strength = torch.where(is_user | is_item, 1, 0.25 / len(layout.entities) ** 0.5)
        for block, dim in enumerate(blocks):
            down = torch.kron(2 * (strength * ~is_item)[:, None], torch.eye(dim))
            up = torch.kron(2.0 * ~is_user[None], torch.eye(dim))
            self.cross[-1].start_with(block, down, up)
            self.out[block].copy_(strength.repeat_interleave(dim) / 2)

    def forward(self, blocks: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        x0 = {b: blocks[b].flatten(1) for b in sorted(set().union(*passes))}
        product = cache(torch.matmul)
        *inner, last = self.cross
        if not self.parallel:
            crossed = [self._crossed(self.cross, x0, kept, product) for kept in passes]
            return self._deep(crossed, product)

        # The last layer's bias acts on x0 alone, so it too is shared.
        linear = {b: x0[b] @ (self.out[b] * last.bias[b]) for b in x0}
        folded = last.folded(x0, self.out)
        logits = []
        for kept in passes:
            x = self._crossed(inner, x0, kept, product)
            logits.append(folded(x, product) + total(linear[b] + x[b] @ self.out[b] for b in x))
        return torch.stack(logits) + self._deep([{b: x0[b] for b in p} for p in passes], product)

    def factors(self, blocks: Sequence[Tensor], kept: Pass) -> Factors:
        x, cross = {b: blocks[b].flatten(1) for b in kept}, self.cross[0]
        return Factors(
            total(x[b] @ (cross.up[b] * self.out[b]).T for b in x),
            total(x[b] @ cross.down[b] for b in x),
            total(x[b] @ (self.out[b] * (1 + cross.bias[b])) for b in x),
            total(x[b] @ self.deep[b] for b in x),
        )

    @staticmethod
    def _crossed(layers: Iterable[Cross], x0: Blocks, kept: Pass, product: Product) -> Blocks:
        """Run the blocks of x0 that are in `kept` through the cross layers, and return the
        output."""
        x = {b: x0[b] for b in kept}
        gate = {b: x0[b].new_ones(()) for b in kept}
        for layer in layers:
            gate = layer(x, {b: gate[b] + layer.bias[b].to(gate[b]) for b in kept}, product)
            x = {b: x0[b] * gate[b] for b in kept}
        return x

    def _deep(self, inputs: Sequence[Blocks], product: Product) -> Tensor:
        """Return the MLP's logits [passes, rows], given the input of each pass."""
        first = torch.stack([total(product(x[b], self.deep[b]) for b in x) for x in inputs])
        return self.from_hidden(first)


BACKBONE = DcnV2
