"""Simulated logs as batches, with the user and the item as the only fields."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from dib_model.batch import ITEM_ID, RESERVED_ROWS, USER_ID, Batch, Layout, LogTotals
from dib_model.collectives import Collectives
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings
from pipelines.demo.world import BLOCK_USERS, SLATE, SURFACES
from tests.model.cases import InMemory


def layout_of(users, items, **more):
    sizes = (users + RESERVED_ROWS, items + RESERVED_ROWS)
    return Layout(sizes, (1, 1), (USER_ID, ITEM_ID), **more)


def batch_of(layout, user, item, **columns):
    ids = np.stack([user, item], 1) + RESERVED_ROWS + layout.offsets[:2]
    given = {name: torch.tensor(np.asarray(values)) for name, values in columns.items()}
    given = {
        n: v if n in ("position", "context", "period") else v.float() for n, v in given.items()
    }
    key = torch.randint(2**62, [len(ids)], generator=torch.Generator().manual_seed(len(ids)))
    return Batch.of(torch.tensor(ids).int(), item=torch.tensor(np.asarray(item)), key=key, **given)


def totals_of(layout, rows):
    def table(values):
        empty = torch.zeros(layout.contexts, layout.positions)
        return empty.index_put((rows.context, rows.position), values, accumulate=True).tolist()

    shown, is_random = table(torch.ones(len(rows))), bool((rows.uniform + rows.shuffled).any())
    flat = [1.0] * layout.positions
    return LogTotals(int(rows.label.sum()), shown, table(rows.after_click), flat, is_random)


def fitted(layout, training, validation, **settings):
    model = Model(Settings(**settings), layout)
    model.start_from(totals_of(layout, Batch.joined([training, validation])))
    fit(model, InMemory(training), InMemory(validation), Collectives())
    return model


class Simulated:
    """A world's log. Its last day is of random slates, and the one before validates."""

    def __init__(self, world, has_positions=True, ranker_score=None):
        world = replace(world, ends_at_random=True)
        yesterday, days = np.zeros(world.item_count), []
        for day in range(world.days):
            blocks = [world.impressions(day, n, yesterday).to_pandas() for n in range(world.blocks)]
            days.append(shown := pd.concat(blocks).assign(day=day))
            yesterday = np.bincount(shown.item_id, shown.click, world.item_count)
        log = pd.concat(days, ignore_index=True)
        self.layout = layout_of(
            world.blocks * BLOCK_USERS,
            world.item_count,
            positions=1 + SLATE * has_positions,
            contexts=world.surfaces,
            has_ranker_score=bool(ranker_score),
        )
        rows = batch_of(
            self.layout,
            log.user_id,
            log.item_id,
            label=log.click,
            position=log.slot * has_positions,
            uniform=log.is_uniform,
            context=log.surface.map({own[0]: n for n, own in enumerate(SURFACES)}),
            after_click=log.groupby("slate_id").click.cumsum() > log.click,
            ranker_score=ranker_score(log).rank(pct=True) if ranker_score else 0 * log.slot,
        )
        age = torch.tensor(world.days - 1 - log.day)
        self.training, self.validation, self.test = rows[age > 1], rows[age == 1], rows[age == 0]
        self.relevance = torch.tensor(log.relevance)[age == 0].view(-1, SLATE)

    def fitted(self, **settings):
        return fitted(self.layout, self.training, self.validation, **settings)

    def top_pick(self, model):
        """The true relevance of each slate's highest score, from 0 (random) to 1 (the best)."""
        pick = model.predict(self.test)[0].view(-1, SLATE).argmax(1, keepdim=True)
        random, best = self.relevance.mean(), self.relevance.amax(1).mean()
        return float((self.relevance.gather(1, pick).mean() - random) / (best - random))
