"""Sampled items: a logged row with another item in its place.

A draw is a hash of the row's key, the seed and the epoch, so it is the same on any rank.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dib_model.batch import ITEM, ITEM_ID, Batch, Layout, Rows
from dib_model.collectives import Collectives


def mixed(key: Tensor, salt: Tensor | int) -> Tensor:
    """Another key, not negative, that tells nothing of this one or of another salt's."""
    for _ in range(3):
        key = (key + salt) * 0x2545F4914F6CDD1D
        key = key ^ (key >> 32)
    return key & (2**63 - 1)


def distinct(rows: Batch) -> Batch:
    """The row with the least key for each item and period, by item and then period."""
    order = rows.key.argsort(stable=True)
    for column in (rows.period, rows.item):
        order = order[column[order].argsort(stable=True)]
    is_first = torch.ones(len(rows), dtype=torch.bool)
    is_first[1:] = (rows.item[order].diff() != 0) | (rows.period[order].diff() != 0)
    return rows[order[is_first]]


class Catalogue:
    """Each item as it was in each period in which it was shown.

    A sampled item must look as it did in the row's period: later counters would give it away.
    """

    def __init__(self, data: Iterable[Rows], layout: Layout, collectives: Collectives) -> None:
        self.slots = torch.tensor(layout.slots_of(ITEM_ID, ITEM)).nonzero().flatten()
        parts: list[Batch] = []
        for rows in data:
            for batch, _ in rows.batches(2**16, seed=0, epoch=0):
                parts.append(replace(batch, ids=batch.ids[:, self.slots]))
                collectives.exchange({}, {})  # a sign of life
                if sum(map(len, parts)) > 2 * len(parts[0]):
                    parts = [distinct(Batch.joined(parts))]
        own = vars(distinct(Batch.joined(parts)))
        gathered = collectives.exchange({}, {f"catalogue {name}": own[name] for name in own})
        self.versions = versions = distinct(Batch(*gathered))

        _, item, counts = versions.item.unique_consecutive(return_inverse=True, return_counts=True)
        self.periods = int(versions.period.max()) + 1
        self.places = item * self.periods + versions.period
        # Periods count backwards, so the items known in a period are a tail of this order.
        self.debuts, self.by_debut = versions.period[counts.cumsum(0) - 1].sort(stable=True)

    def draw(self, rows: Batch, salt: Tensor | int) -> Batch:
        """For each row, an item drawn evenly from those shown by its period, with label 0."""
        key = mixed(rows.key, salt)
        too_new = torch.searchsorted(self.debuts, rows.period)
        item = self.by_debut[too_new + key % (len(self.debuts) - too_new)]
        last = self.versions[torch.searchsorted(self.places, item * self.periods + rows.period)]
        since = last.period - rows.period
        return replace(
            rows,
            ids=rows.ids.index_copy(1, self.slots, last.ids),
            label=torch.zeros_like(rows.label),
            propensity=torch.ones_like(rows.propensity),
            sampled=torch.ones_like(rows.sampled),
            key=key,
            item=last.item,
            clicks=last.clicks,
            popularity=last.popularity * (since == 0) + last.own_popularity * (since == 1),
            own_popularity=last.own_popularity * (since == 0),
        )


@dataclass(frozen=True)
class Sampled:
    """`rows` with sampled items. Lengths still count the logged rows."""

    rows: Rows
    catalogue: Catalogue
    negatives: int  # sampled rows to add for each click
    only_clicks: bool = False
    in_pairs: bool = False  # each row is followed by a sampled one
    unshown_share: float = 0  # of the rows, which get a sampled item for the ranker's copy

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        salt = seed * 2**20 + epoch
        for batch, global_rows in self.rows.batches(size, seed, epoch):
            clicks = batch[batch.label == 1]
            copies = [replace(clicks, key=mixed(clicks.key, n)) for n in range(self.negatives)]
            if self.only_clicks and self.in_pairs:
                batch = Batch.joined(copies or [clicks])
            else:
                drawn = (self.catalogue.draw(copy, salt) for copy in copies)
                batch = Batch.joined([clicks if self.only_clicks else batch, *drawn])
            if self.unshown_share:
                is_chosen = mixed(batch.key, ~salt) < self.unshown_share * 2**63
                batch = Batch.joined([batch, self.catalogue.draw(batch[is_chosen], salt)])
            if self.in_pairs:
                both = Batch.joined([batch, self.catalogue.draw(batch, salt)])
                batch = both[torch.arange(len(both)).view(2, -1).T.flatten()]
            yield batch, global_rows
