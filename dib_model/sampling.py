"""Sampled items: a logged row with another item in its place.

A draw is a hash of the row's key, the seed and the epoch, so it is the same on any rank.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dib_model.batch import COLUMNS, ITEM, ITEM_ID, Batch, Layout, Rows
from dib_model.collectives import Collectives

MAX_VERSIONS = 2**21  # of all items together, unless there are more items than that


def mixed(key: Tensor, salt: Tensor | int) -> Tensor:
    """Hash `key` with `salt` into a new non-negative key. Each salt gives an unrelated result."""
    for _ in range(3):
        key = (key + salt) * 0x2545F4914F6CDD1D
        key = key ^ (key >> 32)
    return key & (2**63 - 1)


def earliest(rows: Batch, span: int) -> Batch:
    """Keep each item's earliest row in each `span` of periods, sorted by item and then by period.

    Within a period, the row with the smallest key counts as the earliest.
    """
    order = rows.key.argsort(descending=True, stable=True)
    for column in (rows.period, rows.item):
        order = order[column[order].argsort(stable=True)]
    is_earliest = torch.ones(len(rows), dtype=torch.bool)
    is_earliest[:-1] = (rows.item[order].diff() != 0) | ((rows.period[order] // span).diff() != 0)
    return rows[order[is_earliest]]


def merged(parts: Iterable[Batch], span: int) -> tuple[Batch, int]:
    """Return the `earliest` rows of all parts, and their span.

    The span is doubled until at most `MAX_VERSIONS` rows are left, or one for each item. So the
    result does not depend on how the rows were cut into parts.
    """

    def reduced(batches: Sequence[Batch]) -> Batch:
        nonlocal span
        rows = earliest(Batch.joined(batches), span)
        while len(rows) > MAX_VERSIONS and span <= rows.period.max():
            rows = earliest(rows, span := 2 * span)
        return rows

    pending: list[Batch] = []
    for part in parts:
        pending.append(part)
        if sum(map(len, pending)) > 2 * len(pending[0]):
            pending = [reduced(pending)]
    return reduced(pending), span


class Catalogue:
    """The items to sample from, with each item's fields as they were in each period it was shown.

    A sampled item must look as it did in the row's period: later counters would give it away. A
    large catalogue keeps one version of an item for each `span` of periods, which is its earliest.
    """

    def __init__(self, data: Iterable[Rows], layout: Layout, collectives: Collectives) -> None:
        """Read all of `data` and gather the items of every rank. All ranks must call it
        together."""
        self.slots = torch.tensor(layout.slots_of(ITEM_ID, ITEM)).nonzero().flatten()

        def own_rows() -> Iterator[Batch]:
            for rows in data:
                for batch, _ in rows.batches(2**16, seed=0, epoch=0):
                    collectives.exchange({}, {})  # tells the heartbeat that it makes progress
                    yield replace(batch, ids=batch.ids[:, self.slots])

        def gathered(rows: Batch) -> Batch:
            columns = {f"catalogue {name}": getattr(rows, name) for name in ("ids", *COLUMNS)}
            ids, *others = collectives.exchange({}, columns)
            return Batch.of(ids, **dict(zip(COLUMNS, others, strict=True)))

        local, span = merged(own_rows(), span=1)
        (spans,) = collectives.exchange({}, {"catalogue span": torch.tensor([span])})
        # Most ranks have most items, so they are gathered a share at a time. Every share has the
        # first row, so that none is empty on all ranks.
        share, is_first = local.item % collectives.size, torch.arange(len(local)) == 0
        shares = (local[(share == n) | is_first] for n in range(collectives.size))
        versions, self.span = merged(map(gathered, shares), int(spans.max()))
        self.versions = versions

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
        spans_since = (version.period - rows.period) // self.span
        return replace(
            rows,
            ids=rows.ids.index_copy(1, self.slots, version.ids),
            label=torch.zeros_like(rows.label),
            outcomes=torch.zeros_like(rows.outcomes),
            propensity=torch.ones_like(rows.propensity),
            sampled=torch.ones_like(rows.sampled),
            key=key,
            item=version.item,
            clicks=version.clicks,
            popularity=version.popularity * (spans_since == 0)
            + version.own_popularity * (spans_since == 1),
            own_popularity=version.own_popularity * (spans_since == 0),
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
