"""Which rows train, and which validate."""

from collections.abc import Mapping
from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

TRAINING, VALIDATION = "training", "validation"
FALLBACK_SHARE = 0.2


def with_split(rows: DataFrame, by_day: Mapping[date, int], share: float | None) -> DataFrame:
    """Add `_split`. With no `share`, the last day validates, unless it is a few stray rows or
    leaves too few to train on. `by_day` counts the rows."""
    days, total = sorted(by_day), sum(by_day.values())
    if share is None and min(1000, 0.01 * total) <= by_day[days[-1]] <= 0.8 * total:
        validates = F.col("event_date") == max(days)
    else:
        validates = share_of_each_user(share or FALLBACK_SHARE)
    return rows.withColumn("_split", F.when(validates, VALIDATION).otherwise(TRAINING))


def share_of_each_user(share: float) -> Column:
    """Each user's count is rounded up or down at random. A row with no user stands alone."""
    user = F.coalesce("user_id", "event_id")
    rows = Window.partitionBy(user)
    shuffled = rows.orderBy(F.xxhash64("event_date", "event_id", F.lit("split")))
    rounding = F.pmod(F.xxhash64(user), F.lit(1000)) / 1000
    return F.row_number().over(shuffled) - 1 + rounding < share * F.count("*").over(rows)
