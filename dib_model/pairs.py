"""Scores many users against many items, without building an input row for each pair."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.linalg import vecdot

from dib_model.backbones.base import Factors, describes_entity
from dib_model.batch import ITEM, ITEM_ID, Batch, score_names
from dib_model.model import Model

TILE_USERS, TILE_ITEMS = 8, 512  # pairs that go through an MLP at once, to stay in cache


class Pairs:
    """Computes the relevance logits of any users with a fixed set of items.

    A pair takes the item's fields from the item's row, and the rest from the user's. Fields that
    depend on both count as unseen.
    """

    @torch.no_grad()
    def __init__(self, model: Model, items: Batch) -> None:
        self.model, self.items = model, items
        self.is_item_slot = torch.tensor(model.layout.slots_of(ITEM_ID, ITEM))
        self.is_item = describes_entity(model.layout, ITEM_ID, ITEM)[:, None]
        self.factors: Factors | None = None
        if model.backbone.has_factors and model.method.learns:
            parts = [self._factors(items[rows]) for rows in model.slices(len(items))]
            self.factors = Factors(*map(torch.cat, zip(*parts, strict=True)))
        if model.heads:
            blocks = (model.blocks(items.ids[rows]) for rows in model.slices(len(items)))
            self.head_vectors = torch.cat([model.head_vectors(part)[1] for part in blocks])

    @torch.no_grad()
    def scores(self, users: Tensor, items: Tensor, logit: Tensor) -> dict[str, Tensor]:
        """Return each of the `score_names` as [users, options], given the click's `logit`.

        `items` are indexes in `self.items`, as [users or 1, options].
        """
        model = self.model
        if not (heads := model.heads):
            return {"score": model.method.score(logit)}
        vectors, _ = model.head_vectors(model.blocks(model.without_pair_fields(users)))
        logits = heads.paired_logits(vectors, self.head_vectors[items], logit - model.base_logit)
        scores = model.method.score(logit), *heads.scores(logits, logit).unbind(2)
        return dict(zip(score_names(model.layout.heads), scores, strict=True))

    @torch.no_grad()
    def all(self, users: Tensor, items: Tensor | slice = slice(None)) -> Tensor:
        """Return the logits [users, items] of each user with each of `items`, by default all.

        `users` is ids [users, slots], and `items` are indexes in `self.items`. If the backbone has
        factors, this takes matrix products. Otherwise it scores one user at a time.
        """
        if not self.model.method.learns:
            return self.model.relevance(self.items[items]).expand(len(users), -1)
        if self.factors is None:
            item_numbers = torch.arange(len(self.items))[items]
            return torch.stack(
                [self.some(user.expand(len(item_numbers), -1), item_numbers) for user in users]
            )
        user_factors = self._user_factors(users)
        item_factors = Factors(*(part[items] for part in self.factors))
        logit = torch.addmm(
            user_factors.linear[:, None] + item_factors.linear,
            user_factors.left,
            item_factors.right.T,
        )
        logit.addmm_(user_factors.right, item_factors.left.T)
        if user_factors.hidden.shape[1]:
            self._add_tower(logit, user_factors.hidden, item_factors.hidden)
        return logit

    @torch.no_grad()
    def among(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the logits [users, options] of each user with their own `items` [users, options],
        which are indexes in `self.items`."""
        if self.factors is None:
            return self.some(users.repeat_interleave(items.shape[1], 0), items.flatten()).view_as(
                items
            )
        user, item = self._user_factors(users), Factors(*(part[items] for part in self.factors))
        products = item.right @ user.left[..., None] + item.left @ user.right[..., None]
        logit = user.linear[:, None] + item.linear + products.squeeze(-1)
        if user.hidden.shape[1]:
            logit += self.model.backbone.from_hidden(user.hidden[:, None] + item.hidden)
        return logit

    def some(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the logits [pairs] of the listed pairs only.

        `users` holds each pair's user ids [pairs, slots], and `items` its index in `self.items`.
        """
        rows = self.items[items]
        ids = torch.where(self.is_item_slot, rows.ids, self.model.without_pair_fields(users))
        return self.model.relevance(replace(rows, ids=ids))

    def _add_tower(self, logit: Tensor, users: Tensor, items: Tensor) -> None:
        """Add the MLP's output for every pair to `logit` [users, items], in place.

        A pair's input to the MLP is its row of `users` plus its row of `items`. As relu(x + c) =
        max(x, -c) + c, the user's part and each bias go through the next layer once for each user.
        A pair then costs only one maximum between matrix products.
        """
        backbone = self.model.backbone
        shifts = [users + backbone.deep_bias]  # [users, width] for each layer's input
        layers = [layer for layer in backbone.tower if isinstance(layer, nn.Linear)]
        for layer in layers:
            shifts.append(layer(shifts[-1]))
        logit += shifts.pop()
        floors = [(-shift)[:, None].split(TILE_USERS) for shift in shifts]
        for rows, *tile_floors in zip(logit.split(TILE_USERS), *floors, strict=True):
            for tile, x in zip(rows.split(TILE_ITEMS, 1), items.split(TILE_ITEMS), strict=True):
                for layer, floor in zip(layers, tile_floors, strict=True):
                    x = torch.maximum(x, floor) @ layer.weight.T
                tile += x.squeeze(-1)

    def _user_factors(self, users: Tensor) -> Factors:
        blocks = self.model.blocks(self.model.without_pair_fields(users))
        return self._factors_of(blocks, ~self.is_item)

    def _factors(self, items: Batch) -> Factors:
        """Return the items' factors, with the method's offset and all constants added to
        `linear`."""
        blocks = self.model.blocks(items.ids)
        factors = self._factors_of(blocks, self.is_item)
        offset = self.model.method.offset(blocks, items) + self.model.base_logit
        if self.model.ranker:  # the constant that its factors leave out
            offset = offset + self.model.ranker(torch.zeros_like(blocks[-1][:1]))
        return factors._replace(linear=factors.linear + offset)

    def _factors_of(self, blocks: Sequence[Tensor], kept: Tensor) -> Factors:
        """Return the factors of the fields that the mask `kept` selects: the user's or the item's.

        The product of those fields with each other is added to `linear`.
        """
        served = self.model.method.passes[0]
        blocks = [block * kept for block in blocks]
        factors = self.model.backbone.factors(blocks, served)
        if self.model.ranker:
            ranker_factors = self.model.ranker.factors(blocks[-1])
            factors = factors._replace(
                left=torch.cat([factors.left, ranker_factors.left], 1),
                right=torch.cat([factors.right, ranker_factors.right], 1),
                linear=factors.linear + ranker_factors.linear,
            )
        return factors._replace(linear=factors.linear + vecdot(factors.left, factors.right))
