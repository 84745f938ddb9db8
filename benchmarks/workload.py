"""The model and the rows that the training benchmarks share."""

import numpy as np
import torch

from dib_model.batch import ITEM_ID, OTHER, USER_ID, Batch, Layout
from dib_model.settings import Settings

BATCH_SIZE = 4096


def shape(fields: int, cross_rank: int | None) -> tuple[Settings, Layout]:
    settings = Settings(
        method="dib_published",
        dim=16,
        cross_layers=3,
        cross_rank=cross_rank,
        mlp=(256, 128),
    )
    sizes = (1_000_000, 100_000, *np.geomspace(10, 10_000, fields - 2).astype(int).tolist())
    return settings, Layout(sizes, (1,) * fields, (USER_ID, ITEM_ID, *[OTHER] * (fields - 2)))


def skewed_batch(layout: Layout, rng: np.random.Generator, rows: int = BATCH_SIZE) -> Batch:
    ids = np.array(layout.sizes) ** rng.random((rows, len(layout.sizes))) - 1
    return Batch.of(
        torch.from_numpy((ids + layout.offsets[:-1]).astype(np.int32)),
        label=torch.from_numpy(rng.random(rows) < 0.2).float(),
    )
