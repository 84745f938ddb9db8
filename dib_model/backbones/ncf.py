"""Neural collaborative filtering (He et al., 2017): MF beside an MLP over the same two vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dib_model.backbones.base import Factors, Pass, total, tower, weights
from dib_model.backbones.mf import Mf
from dib_model.batch import Layout
from dib_model.settings import Settings


class Ncf(Mf):
    def __init__(self, settings: Settings, layout: Layout, blocks: Sequence[int]) -> None:
        super().__init__(settings, layout, blocks)
        self.deep = weights(2 * settings.dim, [(2 * dim, settings.mlp[0]) for dim in blocks])
        self.deep_bias = nn.Parameter(torch.zeros(settings.mlp[0]))
        self.tower = tower(settings.mlp)

    def forward(self, blocks: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        vectors = self.vectors(blocks)
        hidden = self._hidden(vectors, passes)
        return self.factorised(vectors, passes) + self.from_hidden(hidden)

    def factors(self, blocks: Sequence[Tensor], kept: Pass) -> Factors:
        hidden = self._hidden(self.vectors(blocks), [kept])[0]
        return super().factors(blocks, kept)._replace(hidden=hidden)

    def _hidden(self, vectors: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        """Return the MLP's first layer before its bias and ReLU, as [passes, rows, width]."""
        parts = [pair.flatten(1) @ deep for pair, deep in zip(vectors, self.deep, strict=False)]
        return torch.stack([total(parts[b] for b in kept) for kept in passes])


BACKBONE = Ncf
