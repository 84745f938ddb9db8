"""Matrix factorisation: the user's vector and the item's are weighted sums of their fields."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dib_model.backbones.base import Backbone, Factors, Pass, describes_entity, total
from dib_model.batch import ITEM, ITEM_ID, USER_ID, Layout
from dib_model.settings import Settings


class Mf(Backbone):
    has_factors = True
    membership: Tensor  # [2, fields]: which fields make up the user's vector, and which the item's

    def __init__(self, settings: Settings, layout: Layout, blocks: Sequence[int]) -> None:
        super().__init__(settings, layout, blocks)
        is_item = describes_entity(layout, ITEM_ID, ITEM)
        self.register_buffer(
            "membership", torch.stack([~is_item, is_item]).float(), persistent=False
        )
        feature_strength = len(layout.entities) ** -0.5
        self.strength = nn.Parameter(
            torch.where(describes_entity(layout, USER_ID, ITEM_ID), 1, feature_strength)
        )
        self.product = nn.ParameterList(torch.full((dim,), 2.0) for dim in blocks)
        # The user's and the item's biases are read off their vectors, so they too are in blocks.
        self.bias = nn.ParameterList(torch.full((2, dim), 0.5) for dim in blocks)

    def vectors(self, blocks: Sequence[Tensor]) -> list[Tensor]:
        """Return the user's vector and the item's, as [rows, 2, block's dim] for each block."""
        return [(self.membership * self.strength) @ block for block in blocks]

    def factorised(self, vectors: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        """Return the logits [passes, rows]: the weighted product user · item, plus both biases."""
        logits = [
            (pair[:, 0] * pair[:, 1]) @ product + pair.flatten(1) @ bias.flatten()
            for pair, product, bias in zip(vectors, self.product, self.bias, strict=False)
        ]
        return torch.stack([total(logits[b] for b in kept) for kept in passes])

    def forward(self, blocks: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        return self.factorised(self.vectors(blocks), passes)

    def factors(self, blocks: Sequence[Tensor], kept: Pass) -> Factors:
        vectors = self.vectors(blocks)
        user, item = torch.cat([vectors[b] for b in kept], 2).unbind(1)
        linear = total(vectors[b].flatten(1) @ self.bias[b].flatten() for b in kept)
        return Factors(user * torch.cat([self.product[b] for b in kept]), item, linear, user[:, :0])


BACKBONE = Mf
