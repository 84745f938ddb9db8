"""Add to each row its item's statistics, and how the row was shown.

The added columns start with an underscore, and become the columns of a `Batch`.
"""

from collections.abc import Sequence
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import broadcast_if_small
from pipelines.io.names import CONTEXT, RANKER_SCORE, SHUFFLED, optional
from pipelines.stages.stats.settings import Stats

MIDDLING_POPULARITY = 0.1  # halfway between popularity's floor and 1, on a log scale
CLIPPED_SHARE = 0.01  # at most this share of the logged propensities is clipped


def with_served_stats(rows: DataFrame, item_stats: DataFrame, is_small: bool = False) -> DataFrame:
    """Add the item's `_clicks`, `_popularity` and `_forecast`, as known when the row's day began.

    If `is_small`, the statistics are broadcast, so the rows keep their order.
    """
    renamed = (F.col(name).alias(f"_{name}") for name in ("clicks", "popularity"))
    stats = item_stats.select(
        "event_date", "item_id", *renamed, F.col("popularity_forecast").alias("_forecast")
    )
    return join_item_stats(rows, F.broadcast(stats) if is_small else stats)


def join_item_stats(rows: DataFrame, stats: DataFrame) -> DataFrame:
    """Left-join `stats` by day and item, and fill in the `_popularity` of items that have none.

    That is normally 0. After a period with no click at all, no item is less popular than another,
    so all get `MIDDLING_POPULARITY`.
    """
    days_with_clicks = stats.where("_popularity > 0").select(
        "event_date", F.lit(0.0).alias("_least")
    )
    rows = rows.join(stats, ["event_date", "item_id"], "left")
    rows = rows.join(F.broadcast(days_with_clicks.distinct()), "event_date", "left")
    popularity = F.greatest("_popularity", F.coalesce("_least", F.lit(MIDDLING_POPULARITY)))
    return rows.withColumn("_popularity", popularity).drop("_least")


def how_shown_columns(rows: DataFrame) -> dict[str, Column]:
    """Return the batch columns that say how a row was shown, for training and scoring alike."""
    return {
        "_uniform": F.col("uniform").cast("int"),
        "_shuffled": optional(rows, SHUFFLED).cast("int"),
        "_context": optional(rows, CONTEXT),
    }


def propensity_floor(rows: DataFrame, settings: Stats) -> float:
    """Return the value below which logged propensities are clipped.

    With thousands of items they are all below `min_propensity`, so the floor is lowered until it
    clips only the few smallest.
    """
    rounded_down = F.floor(10 * F.log10("propensity")) / 10
    low = rows.agg(F.percentile(rounded_down, CLIPPED_SHARE)).collect()[0][0]
    return settings.min_propensity if low is None else min(10**low, settings.min_propensity)


def as_trained(
    rows: DataFrame,
    item_stats: DataFrame,
    window: Sequence[date],
    day: date,
    settings: Stats,
    most: int,
    logged_floor: float | None = None,
) -> DataFrame:
    """Add the batch columns that training needs: the label, the item's statistics, the propensity
    and how the row was shown.

    `window` has the rows' days, and `day` is the day of the model. `most` is an upper bound on the
    rows of `item_stats`, which decides whether to broadcast them. Logged propensities are clipped
    at `logged_floor`. Estimated ones are clipped at `min_propensity`, which is also that floor's
    default.
    """

    def period(event_date: Column) -> Column:
        """Return how many whole periods lie between the date and `day`: 0 for the latest."""
        return F.floor((F.datediff(F.lit(day), event_date) - 1) / settings.period_days)

    # A training row takes statistics from three dates: its own day, the day after its period ends,
    # and `day`, whose propensity serves the whole window.
    stats_date, row_date = F.col("event_date"), F.col("_served")
    is_own_day, is_last = row_date == stats_date, stats_date == day
    closes_period = (
        F.date_sub(F.lit(day), (period(row_date) * settings.period_days).cast("int")) == stats_date
    )
    spread = item_stats.withColumn("_served", F.explode(F.array(*map(F.lit, window))))
    stats = (
        spread.where(is_own_day | closes_period | is_last)
        .groupBy(row_date, "item_id")
        .agg(
            F.max(F.when(is_own_day, F.col("clicks"))).alias("_clicks"),
            F.max(F.when(is_own_day, F.col("popularity"))).alias("_popularity"),
            F.max(F.when(closes_period, F.col("popularity"))).alias("_own_popularity"),
            F.max(F.when(is_last, F.col("propensity"))).alias("_estimated"),
        )
    )
    rows = join_item_stats(
        rows, broadcast_if_small(stats.withColumnRenamed("_served", "event_date"), most)
    )
    estimated = F.when(F.col("uniform"), 1.0).otherwise(F.col("_estimated"))
    propensity = F.when(
        F.col("propensity").isNull(), F.greatest(estimated, F.lit(settings.min_propensity))
    ).otherwise(F.greatest("propensity", F.lit(logged_floor or settings.min_propensity)))
    return rows.withColumns(
        {
            "_label": F.col("label"),
            "_propensity": propensity,
            **how_shown_columns(rows),
            "_ranker_score": optional(rows, RANKER_SCORE),
            "_sampled": F.lit(0),
            "_log_weight": F.lit(0),
            "_key": F.xxhash64("event_date", "event_id"),
            "_item": F.xxhash64("item_id"),
            "_period": period(F.col("event_date")),
        }
    )
