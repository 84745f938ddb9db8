"""Small models and data, with no Spark."""

from dataclasses import replace

import torch

from benchmarks.in_memory import InMemory
from dib_model.batch import (
    ITEM,
    ITEM_ID,
    OTHER,
    PADDING,
    RESERVED_ROWS,
    USER_ID,
    Batch,
    Layout,
    LogTotals,
)
from dib_model.collectives import Collectives
from dib_model.embedding import Shards
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.train_state import Checkpoints

LAYOUT = Layout((22, 14, 6, 8), (1, 1, 1, 3), (USER_ID, ITEM_ID, OTHER, ITEM), positions=4)
WITH_BINS = replace(LAYOUT, numeric=(2,))


def random_batch(rows, seed=0, layout=LAYOUT):
    """Even items are liked, and attention falls with the position."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        fields = []
        for start, size, width in zip(layout.offsets, layout.sizes, layout.widths, strict=False):
            ids = start + torch.randint(RESERVED_ROWS, size, (rows, width))
            ids[torch.arange(width) > torch.randint(width, (rows, 1))] = PADDING
            fields.append(ids)
        ids, position = torch.cat(fields, 1).int(), torch.randint(1, layout.positions, (rows,))
        label = torch.rand(rows) < torch.where(ids[:, 1] % 2 == 0, 0.9, 0.1) / position
        popularity = torch.where(ids[:, 1] % 2 == 0, 0.5, 0.1) + ids[:, 1] / 100
        return Batch.of(
            ids,
            label=label.float(),
            position=position,
            propensity=0.6 + 0.4 * torch.rand(rows),
            uniform=(torch.rand(rows) < 0.2).float(),
            key=torch.randint(-(2**62), 2**62, (rows,)),
            item=ids[:, 1].long(),
            period=torch.randint(3, (rows,)),
            clicks=100 * popularity,
            popularity=popularity,
            own_popularity=popularity,
        )


def totals(clicks, examination=(1, 1, 0.5, 0.3), rows=1):
    """Of a log with so many `rows` in each position."""
    return LogTotals(clicks, [[rows] * 4], [[0] * 4], examination)


def started(device="cpu", dtype=None, layout=LAYOUT, owners=None, **settings):
    model = Model(Settings(**{"epochs": 3, "batch_size": 64} | settings), layout, owners=owners)
    model.start_from(totals(0.5))
    return model.to(device, dtype)


def rows_for(model, rows, seed):
    columns = vars(random_batch(rows, seed, model.layout)).values()
    return Batch(*(c.to(model.base_logit.dtype) if c.is_floating_point() else c for c in columns))


def trained(collectives=None, rows=1500, checkpoints=None, is_sharded=False, **settings):
    collectives = collectives or Collectives()
    model = started(owners=collectives if is_sharded else None, **settings)
    data = (InMemory(rows_for(model, rows, s), collectives.rank, collectives.size) for s in (1, 2))
    return model, fit(model, *data, collectives, checkpoints=checkpoints)


class Kept(Checkpoints):
    """Keeps a checkpoint of every step, and starts from the given shards of one."""

    def __init__(self, *start):
        self.start, self.saved = start, []

    def load(self):
        return Shards(len(self.start), self.start.__getitem__) if self.start else None

    def is_due(self):
        return True

    def save(self, content):
        self.saved.append(content)
