"""Nights that continue the last model, against a training on the whole window each night.

Models are trained in memory by the pipeline's own functions, with its rule for vocabularies. Each
is judged on the day that follows its rows.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from benchmarks.in_memory import InMemory, as_batch, fitted
from benchmarks.timing import seconds
from dib_model.batch import ITEM, ITEM_ID, OTHER, RESERVED_ROWS, UNSEEN, USER_ID, Batch, Layout
from dib_model.collectives import Collectives
from dib_model.loop import continue_training
from dib_model.methods.base import cross_entropy
from dib_model.model import Model
from dib_model.validation import auc
from pipelines.stages.train.settings import Train
from pipelines.tools.demo.world import HALF_GOOD, SLATE

DEFAULTS = Train()
# Gives a model's ranking quality from its scores for the rows that a mask marks.
Judge = Callable[[Tensor, Tensor], float]


def frequent(layout: Layout, rows: Batch) -> Tensor:
    """Return a mask of the table rows whose values occur often enough to be in a vocabulary."""
    return rows.ids.flatten().bincount(minlength=layout.offsets[-1]) >= DEFAULTS.min_count


def as_known(layout: Layout, rows: Batch, is_known: Tensor) -> Batch:
    unseen = torch.tensor(layout.offsets[:-1], dtype=torch.int32) + UNSEEN
    return replace(rows, ids=torch.where(is_known[rows.ids], rows.ids, unseen))


def nights(layout: Layout, rows: Batch, day: Tensor, first: int, judge: Judge) -> Iterator[dict]:
    """Yield the figures of each night from day `first` on that continues a model."""

    def figures(model: Model, is_known: Tensor, night: int, side: str) -> dict[str, float]:
        today = as_known(layout, rows[day == night], is_known)
        score, chance = model.predict(today)
        logloss = float(cross_entropy(chance.logit(), today.label.double()).mean())
        return {f"{side}_ranking": judge(score, day == night), f"{side}_logloss": logloss}

    for night in range(first, int(day.max()) + 1):
        in_window = (day < night) & (day >= night - DEFAULTS.window_days)
        dated = replace(rows, period=night - 1 - day)
        in_full = frequent(layout, rows[in_window])
        window = as_known(layout, dated[in_window], in_full)
        full = fitted(layout, window[window.period > 0], window[window.period == 0])
        if (night - first) % DEFAULTS.full_period == 0:
            model, is_known = full, in_full
            continue
        stale = figures(model, is_known, night, "last_night")
        is_known = is_known | frequent(layout, new := dated[day == night - 1])
        is_known[new.ids[:, torch.tensor(layout.slots_of(USER_ID, ITEM_ID))]] = True
        new_rows = InMemory(as_known(layout, new, is_known))
        spent = seconds(continue_training, model, new_rows, len(window), Collectives())
        result = figures(full, in_full, night, "full") | figures(
            model, is_known, night, "continued"
        )
        print(f"night {night}: {result | stale}, {spent:.1f} s", file=sys.stderr)
        yield result | stale


def simulated(rows: int, seed: int, count: int) -> Iterator[dict]:
    """Judge by the true relevance of the best-scored item of each slate."""
    days = DEFAULTS.window_days + count
    world = replace(HALF_GOOD, rows=rows * days // DEFAULTS.window_days, days=days, seed=seed)
    log = world.whole_log()
    relevance = torch.tensor(log.relevance.to_numpy())

    def top_pick(score: Tensor, is_today: Tensor) -> float:
        picks = score.view(-1, SLATE).argmax(1, keepdim=True)
        return float(relevance[is_today].view(-1, SLATE).gather(1, picks).mean())

    day = torch.tensor(log.day.to_numpy())
    return nights(*as_batch(world, log), day, DEFAULTS.window_days, top_pick)


def kuairand(data: Path) -> Iterator[dict]:
    """Judge by AUC. The log has 14 days, so the first training has the first seven."""
    folder = data / "kuairand"
    log = pd.read_csv(folder / "log_standard_4_25_to_5_08_pure.csv")
    log = log.merge(pd.read_csv(folder / "video_features_basic_pure.csv"), "left", "video_id")
    entities = {
        "user_id": USER_ID,
        "video_id": ITEM_ID,
        "author_id": ITEM,
        "tag": ITEM,
        "tab": OTHER,
    }
    codes = np.stack([log[name].factorize(use_na_sentinel=False)[0] for name in entities], 1)
    sizes = tuple((codes.max(0) + 1 + RESERVED_ROWS).tolist())
    layout = Layout(sizes, (1,) * len(sizes), tuple(entities.values()))
    rows = Batch.of(
        torch.tensor(codes + RESERVED_ROWS + layout.offsets[:-1]).int(),
        label=torch.tensor(log.is_click.to_numpy()).float(),
        item=torch.tensor(codes[:, 1]),
        key=torch.randint(2**62, [len(log)], generator=torch.Generator().manual_seed(0)),
    )
    day = torch.tensor(log.date.factorize(sort=True)[0])
    return nights(layout, rows, day, 7, lambda score, today: auc(score, rows.label[today]) or 0)


def measure(rows: int, seed: int, count: int, data: Path) -> dict[str, float]:
    """Return each figure's mean over the nights that continue."""
    logs = {"simulated": simulated(rows, seed, count)}
    if (data / "kuairand").exists():
        logs["kuairand"] = kuairand(data)
    return {
        f"{name}_{figure}": mean
        for name, results in logs.items()
        for figure, mean in pd.DataFrame(results).mean().items()
    }
