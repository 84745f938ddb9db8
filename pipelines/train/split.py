"""Which rows train, and which validate."""

from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

TRAINING, VALIDATION = "training", "validation"
SINGLE_DAY_SHARE = 0.2


def with_split(rows: DataFrame, days: list[date], share: float | None) -> DataFrame:
    """Add `_split`. With no `share`, the last of `days` validates, unless it is the only one."""
    if share is None and len(days) > 1:
        validates = F.col("event_date") == max(days)
    else:
        validates = share_of_each_user(share or SINGLE_DAY_SHARE)
    return rows.withColumn("_split", F.when(validates, VALIDATION).otherwise(TRAINING))


def share_of_each_user(share: float) -> Column:
    """Each user's count is rounded up or down at random. A row with no user stands alone."""
    user = F.coalesce("user_id", "event_id")
    rows = Window.partitionBy(user)
    shuffled = rows.orderBy(F.xxhash64("event_date", "event_id", F.lit("split")))
    rounding = F.pmod(F.xxhash64(user), F.lit(1000)) / 1000
    return F.row_number().over(shuffled) - 1 + rounding < share * F.count("*").over(rows)
