"""The scores of many users with many items, with no row built for a pair."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.linalg import vecdot

from dib_model.backbones.base import Factors, describes_entity
from dib_model.batch import ITEM, ITEM_ID, Batch
from dib_model.model import Model

TILE_USERS, TILE_ITEMS = 8, 512  # pairs that go through an MLP at once, to stay in cache


class Pairs:
    """A pair takes the item's fields from the item's row, and the rest from the user's. Fields
    that depend on both count as unseen."""

    @torch.no_grad()
    def __init__(self, model: Model, items: Batch) -> None:
        self.model, self.items = model, items
        self.is_item_slot = torch.tensor(model.layout.slots_of(ITEM_ID, ITEM))
        self.is_item = describes_entity(model.layout, ITEM_ID, ITEM)[:, None]
        self.factors: Factors | None = None
        if model.backbone.has_factors and model.method.learns:
            parts = [self._factors(items[rows]) for rows in model.slices(len(items))]
            self.factors = Factors(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def all(self, users: Tensor) -> Tensor:
        """From the users' ids [users, slots] to logits [users, items]."""
        model, items = self.model, self.factors
        if not model.method.learns:
            return model.relevance(self.items).expand(len(users), -1)
        if items is None:
            every = torch.arange(len(self.items))
            return torch.stack([self.some(user.expand(len(every), -1), every) for user in users])
        own = self._factors_of(model.blocks(model.without_pair_fields(users)), ~self.is_item)
        logit = torch.addmm(own.linear[:, None] + items.linear, own.left, items.right.T)
        logit.addmm_(own.right, items.left.T)
        if own.hidden.shape[1]:
            self._add_tower(logit, own.hidden, items.hidden)
        return logit

    def some(self, users: Tensor, items: Tensor) -> Tensor:
        """From a user's ids [pairs, slots] and an item's number [pairs] to logits [pairs]."""
        rows = self.items[items]
        ids = torch.where(self.is_item_slot, rows.ids, self.model.without_pair_fields(users))
        return self.model.relevance(replace(rows, ids=ids))

    def _add_tower(self, logit: Tensor, users: Tensor, items: Tensor) -> None:
        """Add the MLP's logit of each pair's sum. As relu(x + c) = max(x, -c) + c, the user and
        each bias move through the next layer once, and a pair costs one pass between products."""
        backbone = self.model.backbone
        shifts = [users + backbone.deep_bias]  # [users, width] for each layer's input
        layers = [layer for layer in backbone.tower if isinstance(layer, nn.Linear)]
        for layer in layers:
            shifts.append(layer(shifts[-1]))
        logit += shifts.pop()
        floors = [(-shift)[:, None].split(TILE_USERS) for shift in shifts]
        for rows, *own in zip(logit.split(TILE_USERS), *floors, strict=True):
            for tile, x in zip(rows.split(TILE_ITEMS, 1), items.split(TILE_ITEMS), strict=True):
                for layer, floor in zip(layers, own, strict=True):
                    x = torch.maximum(x, floor) @ layer.weight.T
                tile += x.squeeze(-1)

    def _factors(self, items: Batch) -> Factors:
        blocks = self.model.blocks(items.ids)
        factors = self._factors_of(blocks, self.is_item)
        offset = self.model.method.offset(blocks, items) + self.model.base_logit
        if self.model.ranker:  # the constant that its factors leave out
            offset = offset + self.model.ranker(torch.zeros_like(blocks[-1][:1]))
        return factors._replace(linear=factors.linear + offset)

    def _factors_of(self, blocks: Sequence[Tensor], kept: Tensor) -> Factors:
        """Of one side's fields, with their product among themselves moved into `linear`."""
        served = self.model.method.passes[0]
        blocks = [block * kept for block in blocks]
        factors = self.model.backbone.factors(blocks, served)
        if self.model.ranker:
            copied = self.model.ranker.factors(blocks[-1])
            factors = factors._replace(
                left=torch.cat([factors.left, copied.left], 1),
                right=torch.cat([factors.right, copied.right], 1),
                linear=factors.linear + copied.linear,
            )
        return factors._replace(linear=factors.linear + vecdot(factors.left, factors.right))
