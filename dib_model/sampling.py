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
    """Hash `key` with `salt` into a new non-negative key. Each salt gives an unrelated result."""
    for _ in range(3):
        key = (key + salt) * 0x2545F4914F6CDD1D
        key = key ^ (key >> 32)
    return key & (2**63 - 1)


def distinct(rows: Batch) -> Batch:
    """Keep the row with the smallest key for each item and period, sorted by item, then period."""
    order = rows.key.argsort(stable=True)
    for column in (rows.period, rows.item):
        order = order[column[order].argsort(stable=True)]
    is_first = torch.ones(len(rows), dtype=torch.bool)
    is_first[1:] = (rows.item[order].diff() != 0) | (rows.period[order].diff() != 0)
    return rows[order[is_first]]


class Catalogue:
    """The items to sample from, with each item's fields as they were in each period it was shown.

    A sampled item must look as it did in the row's period: later counters would give it away.
    """

    def __init__(self, data: Iterable[Rows], layout: Layout, collectives: Collectives) -> None:
        """Read all of `data` and gather the items of every rank. All ranks must call it
        together."""
        self.slots = torch.tensor(layout.slots_of(ITEM_ID, ITEM)).nonzero().flatten()
        parts: list[Batch] = []
        for rows in data:
            for batch, _ in rows.batches(2**16, seed=0, epoch=0):
                parts.append(replace(batch, ids=batch.ids[:, self.slots]))
                collectives.exchange({}, {})  # tells the heartbeat that this rank makes progress
                if sum(map(len, parts)) > 2 * len(parts[0]):
                    parts = [distinct(Batch.joined(parts))]
        local = vars(distinct(Batch.joined(parts)))
        gathered = collectives.exchange({}, {f"catalogue {name}": local[name] for name in local})
        self.versions = versions = distinct(Batch(*gathered))

        _, item, counts = versions.item.unique_consecutive(return_inverse=True, return_counts=True)
        self.periods = int(versions.period.max()) + 1
        # A sorted key for each row of `versions`, by which `draw` finds an item and period.
        self.places = item * self.periods + versions.period
        # An item's debut is the first period in which it was shown.
        # Periods count backwards, so the items known in a period are a tail of this order.
        self.debuts, self.by_debut = versions.period[counts.cumsum(0) - 1].sort(stable=True)

    def draw(self, rows: Batch, salt: Tensor | int) -> Batch:
        """Return `rows` with label 0, and with each item replaced by a sampled one.

        The item is drawn uniformly from those first shown in the row's period or earlier. It takes
        its fields from its latest version up to that period.
        """
        key = mixed(rows.key, salt)
        too_new = torch.searchsorted(self.debuts, rows.period)
        item = self.by_debut[too_new + key % (len(self.debuts) - too_new)]
        version = self.versions[torch.searchsorted(self.places, item * self.periods + rows.period)]
        periods_since = version.period - rows.period
        return replace(
            rows,
            ids=rows.ids.index_copy(1, self.slots, version.ids),
            label=torch.zeros_like(rows.label),
            propensity=torch.ones_like(rows.propensity),
            sampled=torch.ones_like(rows.sampled),
            key=key,
            item=version.item,
            clicks=version.clicks,
            popularity=version.popularity * (periods_since == 0)
            + version.own_popularity * (periods_since == 1),
            own_popularity=version.own_popularity * (periods_since == 0),
        )


@dataclass(frozen=True)
class Sampled:
    """A data set that adds sampled items to the batches of `rows`.

    Its length, and each global batch's, still count only the logged rows.
    """

    rows: Rows
    catalogue: Catalogue
    negatives: int  # sampled rows to add for each click
    only_clicks: bool = False  # drop the logged rows that were not clicked
    in_pairs: bool = False  # each row is followed by a sampled one
    unshown_share: float = 0  # the share of rows that get a sampled item for the ranker's copy

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        """Yield each batch of `rows` with its sampled rows, which are drawn anew in each epoch."""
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
