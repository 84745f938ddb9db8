"""Estimate conformity: the power γ with which an item's popularity m raises its chance of a click.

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

MAX_CELLS = 500_000  # at most this many item-days come to the driver, for the most shown items
POWERS = np.linspace(0, 1, 101)  # the values of γ that are tried
SIGNIFICANT = 2  # standard errors


def conformity(rows: DataFrame, item_stats: DataFrame, days: int, settings: Stats) -> float:
    """Estimate γ from the daily clicks, exposure and popularity of the most shown items.

    `rows` have `_popularity` and their examination as `_seen`, and span `days` days. `item_stats`
    sum those rows up, and decide which items are the most shown.
    """
    examination = F.coalesce("_seen", F.lit(1.0)).cast("decimal(28,9)")
    most_shown = item_stats.orderBy(F.desc("impressions"), "item_id").limit(MAX_CELLS // days)
    cells = (
        rows.join(F.broadcast(most_shown.select("item_id")), "item_id", "left_semi")
        .groupBy(F.unix_date("event_date").alias("day"), "item_id")
        .agg(
            F.sum("label").alias("clicks"),
            F.sum(examination).cast("double").alias("exposure"),
            F.max("_popularity").alias("popularity"),
        )
    )
    item_days = cells.toArrow().to_pandas()
    if item_days.empty:
        return 0.0
    every_day = range(item_days.day.min(), item_days.day.max() + 1)
    clicks, exposure, popularity = (
        item_days.pivot(index="day", columns="item_id", values=name).reindex(every_day).fillna(0)
        for name in ("clicks", "exposure", "popularity")
    )
    earlier_exposure = exposure.rolling(settings.period_days, min_periods=1).sum().shift()
    return estimate(
        *(t.to_numpy(float)[1:] for t in (clicks, exposure, popularity, earlier_exposure))
    )


def estimate(
    clicks: NDArray, exposure: NDArray, popularity: NDArray, earlier_exposure: NDArray
) -> float:
    """Return the least γ at which the clicks beyond those expected no longer rise with exposure.

    All arrays are [days, items]. The exposure meant is `earlier_exposure`, that of the period over
    which `popularity` was measured. Return 0 if the rise is not significant at γ = 0, or if no γ up
    to 1 removes it.
    """
    instrument = np.log(
        ratio(earlier_exposure, earlier_exposure.max(1, keepdims=True)) + POPULARITY_FLOOR
    )
    for power in POWERS:
        expected = exposure * (popularity + POPULARITY_FLOOR) ** power
        for axis in (1, 0) * 5:  # fit a factor for each day and each item
            expected *= ratio(*(t.sum(axis, keepdims=True) for t in (clicks, expected)))
        by_item = ((clicks - expected) * instrument).sum(0)
        if by_item.sum() <= (0 if power else SIGNIFICANT * np.linalg.norm(by_item) + 1e-6):
            return float(power)
    return 0.0


def ratio(numerator: NDArray, denominator: NDArray) -> NDArray:
    """Divide elementwise, taking a denominator that is not positive as 1."""
    return numerator / np.where(denominator > 0, denominator, 1)
