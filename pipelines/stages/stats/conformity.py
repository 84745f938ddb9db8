"""Conformity: the power γ with which an item's popularity m raises its chance of a click.

Popular items are also good ones, so each item is compared only with itself on other days. Chance
clicks raise tomorrow's popularity too, which would pull γ down, so only the part of a change in
popularity that follows from a change in exposure is used: exposure is the instrument.
"""

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import POPULARITY_FLOOR
from pipelines.stages.stats.settings import Stats

MAX_CELLS = 500_000  # items by days that come to the driver: those of the most shown items
POWERS = np.linspace(0, 1, 101)
SIGNIFICANT = 2  # standard errors


def conformity(rows: DataFrame, item_stats: DataFrame, days: int, settings: Stats) -> float:
    """`rows` have `_popularity` and their examination as `_seen`, and span `days`. `item_stats`
    sum them up."""
    seen = F.coalesce("_seen", F.lit(1.0)).cast("decimal(28,9)")
    most_shown = item_stats.orderBy(F.desc("impressions"), "item_id").limit(MAX_CELLS // days)
    cells = (
        rows.join(F.broadcast(most_shown.select("item_id")), "item_id", "left_semi")
        .groupBy(F.unix_date("event_date").alias("day"), "item_id")
        .agg(
            F.sum("label").alias("clicks"),
            F.sum(seen).cast("double").alias("exposure"),
            F.max("_popularity").alias("popularity"),
        )
    )
    found = cells.toArrow().to_pandas()
    if found.empty:
        return 0.0
    every_day = range(found.day.min(), found.day.max() + 1)
    clicks, exposure, popularity = (
        found.pivot(index="day", columns="item_id", values=name).reindex(every_day).fillna(0)
        for name in ("clicks", "exposure", "popularity")
    )
    before = exposure.rolling(settings.period_days, min_periods=1).sum().shift()
    return estimate(*(t.to_numpy(float)[1:] for t in (clicks, exposure, popularity, before)))


def estimate(clicks: NDArray, exposure: NDArray, popularity: NDArray, before: NDArray) -> float:
    """All are [days, items]; `before` is the exposure in the period that `popularity` is of.

    The least γ that leaves the surplus clicks unrelated to `before`, or 0 if that is doubtful.
    """
    instrument = np.log(ratio(before, before.max(1, keepdims=True)) + POPULARITY_FLOOR)
    for power in POWERS:
        expected = exposure * (popularity + POPULARITY_FLOOR) ** power
        for axis in (1, 0) * 5:  # a factor for each day and each item
            expected *= ratio(*(t.sum(axis, keepdims=True) for t in (clicks, expected)))
        by_item = ((clicks - expected) * instrument).sum(0)
        if by_item.sum() <= (0 if power else SIGNIFICANT * np.linalg.norm(by_item) + 1e-6):
            return float(power)
    return 0.0


def ratio(above: NDArray, below: NDArray) -> NDArray:
    return above / np.where(below > 0, below, 1)
