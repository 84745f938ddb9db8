"""Training without Spark on a log that fits in memory, with the user and the item as its fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from dib_model.batch import ITEM_ID, RESERVED_ROWS, USER_ID, Batch, Layout, LogTotals
from dib_model.collectives import Collectives
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings
from pipelines.tools.demo.world import BLOCK_USERS, SLATE, SURFACES, World

SURFACE_NUMBERS = {surface[0]: number for number, surface in enumerate(SURFACES)}


class InMemory:
    """Rows that give batches as an export's reader does."""

    def __init__(self, rows: Batch, rank: int = 0, ranks: int = 1) -> None:
        self.rows, self.rank, self.ranks = rows, rank, ranks

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(seed + epoch))
        for step in order.split(size):
            yield self.rows[step[self.rank :: self.ranks]], len(step)


def layout_of(users: int, items: int, **more: Any) -> Layout:
    sizes = (users + RESERVED_ROWS, items + RESERVED_ROWS)
    return Layout(sizes, (1, 1), (USER_ID, ITEM_ID), **more)


def batch_of(layout: Layout, user: Any, item: Any, **columns: ArrayLike) -> Batch:
    ids = np.stack([user, item], 1) + RESERVED_ROWS + layout.offsets[:2]
    given = {name: torch.tensor(np.asarray(values)) for name, values in columns.items()}
    given = {
        n: v if n in ("position", "context", "period") else v.float() for n, v in given.items()
    }
    key = torch.randint(2**62, [len(ids)], generator=torch.Generator().manual_seed(len(ids)))
    return Batch.of(torch.tensor(ids).int(), item=torch.tensor(np.asarray(item)), key=key, **given)


def as_batch(
    world: World,
    log: pd.DataFrame,
    has_positions: bool = True,
    ranker_score: pd.Series | None = None,
) -> tuple[Layout, Batch]:
    """Encode the world's `whole_log`."""
    layout = layout_of(
        world.blocks * BLOCK_USERS,
        world.item_count,
        positions=1 + SLATE * has_positions,
        contexts=world.surfaces,
        has_ranker_score=ranker_score is not None,
    )
    return layout, batch_of(
        layout,
        log.user_id,
        log.item_id,
        label=log.click,
        position=log.slot * has_positions,
        uniform=log.is_uniform,
        shuffled=log.get("is_shuffled", 0 * log.slot),
        context=log.surface.map(SURFACE_NUMBERS),
        after_click=log.groupby("slate_id").click.cumsum() > log.click,
        ranker_score=0 * log.slot if ranker_score is None else ranker_score.rank(pct=True),
    )


def totals_of(layout: Layout, rows: Batch) -> LogTotals:
    def table(values: torch.Tensor) -> list[list[float]]:
        empty = torch.zeros(layout.contexts, layout.positions)
        return empty.index_put((rows.context, rows.position), values, accumulate=True).tolist()

    shown, is_random = table(torch.ones(len(rows))), bool((rows.uniform + rows.shuffled).any())
    flat = [1.0] * layout.positions
    return LogTotals(int(rows.label.sum()), shown, table(rows.after_click), flat, is_random)


def fitted(layout: Layout, training: Batch, validation: Batch, **settings: Any) -> Model:
    model = Model(Settings(**settings), layout)
    model.start_from(totals_of(layout, Batch.joined([training, validation])))
    fit(model, InMemory(training), InMemory(validation), Collectives())
    return model


def score_matrix(world: World, log: pd.DataFrame, has_positions: bool) -> NDArray:
    """Train the default model on the days before the last, and score [users, items]."""
    layout, rows = as_batch(world, log, has_positions)
    age = torch.tensor(world.days - 1 - log.day)
    model = fitted(layout, rows[age > 1], rows[age == 1])
    user, item = np.indices((world.blocks * BLOCK_USERS, world.item_count))
    pairs = batch_of(layout, user.ravel(), item.ravel(), label=0 * user.ravel())
    return model.predict(pairs)[0].numpy().reshape(user.shape)
