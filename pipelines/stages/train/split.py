"""Decide which rows train and which validate."""

from datetime import date

import pandas as pd
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.stages.ingest.events import lot
from pipelines.stages.train.settings import Train

TRAINING, VALIDATION = "training", "validation"
FALLBACK_SHARE = 0.2


def is_used(settings: Train) -> Column:
    """Return the condition that a row is used, to train or to validate.

    Only uniform rows can be left out, and by default none is.
    """
    if settings.uniform_training_share is None:
        return F.lit(True)
    share = settings.uniform_training_share + settings.uniform_validation_share
    return ~F.col("uniform") | (lot("uniform") < share)


def with_split(rows: DataFrame, validation_day: date | None, settings: Train) -> DataFrame:
    """Add `_split`, and `_is_kept`, which is false for the negatives that down-sampling drops."""
    if settings.uniform_validation_share:
        validates = F.col("uniform") & (lot("uniform") < settings.uniform_validation_share)
    elif validation_day:
        validates = F.col("event_date") == validation_day
    else:
        validates = share_of_each_user(settings.validation_share or FALLBACK_SHARE)
    rows = rows.withColumn("_split", F.when(validates, VALIDATION).otherwise(TRAINING))
    is_kept = (F.col("label") == 1) | (lot("negatives") < settings.negative_share)
    return rows.withColumn("_is_kept", is_kept)


def day_to_validate(by_day: pd.DataFrame, settings: Train) -> date | None:
    """Return the last day if it can validate, or None if a share of the rows is to validate.

    It cannot if the settings give a share, or if it has no click, has only a few stray rows, or
    leaves too few to train on. `by_day` has each day's `rows` and `clicks`.
    """
    if by_day.empty:
        return None
    last, total = by_day.index.max(), by_day.rows.sum()
    if settings.validation_share or settings.uniform_validation_share or not by_day.clicks[last]:
        return None
    return last if least_day_rows(total) <= by_day.rows[last] <= 0.8 * total else None


def least_day_rows(window_rows: int) -> float:
    """Return the fewest rows that may calibrate a model of such a window. Fewer are only strays."""
    return min(1000, 0.01 * window_rows)


def share_of_each_user(share: float) -> Column:
    """Return a condition that holds for a random `share` of each user's rows.

    Each user's count is rounded up or down at random. A row with no user counts as its own user.
    """
    user = F.coalesce("user_id", "event_id")
    user_rows = Window.partitionBy(user)
    shuffled = user_rows.orderBy(F.xxhash64("event_date", "event_id", F.lit("split")))
    rounding = F.pmod(F.xxhash64(user), F.lit(1000)) / 1000
    return F.row_number().over(shuffled) - 1 + rounding < share * F.count("*").over(user_rows)
