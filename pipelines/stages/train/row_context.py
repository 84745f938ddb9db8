"""What `item_stats` says of a row's item, as the `_` columns that become a batch's."""

from collections.abc import Sequence
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import broadcast_if_small
from pipelines.io.names import CONTEXT, RANKER_SCORE, SHUFFLED, optional
from pipelines.stages.stats.settings import Stats

MIDDLING_POPULARITY = 0.1  # halfway, in the logarithm, between its floor and 1
CLIPPED_SHARE = 0.01  # of the logged propensities, at most


def as_served(rows: DataFrame, item_stats: DataFrame, is_small: bool = False) -> DataFrame:
    """Add what was known when the row's day began. If that `is_small`, rows keep their order."""
    known = (F.col(name).alias(f"_{name}") for name in ("clicks", "popularity"))
    stats = item_stats.select(
        "event_date", "item_id", *known, F.col("popularity_forecast").alias("_forecast")
    )
    return joined(rows, F.broadcast(stats) if is_small else stats)


def joined(rows: DataFrame, stats: DataFrame) -> DataFrame:
    """After a period with no click at all, no item is unpopular."""
    days = stats.where("_popularity > 0").select("event_date", F.lit(0.0).alias("_least"))
    rows = rows.join(stats, ["event_date", "item_id"], "left")
    rows = rows.join(F.broadcast(days.distinct()), "event_date", "left")
    popularity = F.greatest("_popularity", F.coalesce("_least", F.lit(MIDDLING_POPULARITY)))
    return rows.withColumn("_popularity", popularity).drop("_least")


def how_shown(rows: DataFrame) -> dict[str, Column]:
    """The columns of a batch that the log gives for a row, in training and in scoring alike."""
    return {
        "_uniform": F.col("uniform").cast("int"),
        "_shuffled": optional(rows, SHUFFLED).cast("int"),
        "_context": optional(rows, CONTEXT),
    }


def propensity_floor(rows: DataFrame, settings: Stats) -> float:
    """Return where the logged propensities are clipped. With thousands of items they are all below
    `min_propensity`, so the floor is lowered until it clips only the few smallest."""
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
    """Add the columns of a batch that describe the item and its showing. `window` has the rows'
    days, and `most` bounds the rows of `item_stats`. Logged propensities are clipped at
    `logged_floor`, which by default is that of the estimated ones."""

    def period(of: Column) -> Column:
        return F.floor((F.datediff(F.lit(day), of) - 1) / settings.period_days)

    # A row of statistics may serve its own day, the period that it closes, and the whole window.
    dated, served = F.col("event_date"), F.col("_served")
    is_own_day, is_last = served == dated, dated == day
    closes = F.date_sub(F.lit(day), (period(served) * settings.period_days).cast("int")) == dated
    spread = item_stats.withColumn("_served", F.explode(F.array(*map(F.lit, window))))
    stats = (
        spread.where(is_own_day | closes | is_last)
        .groupBy(served, "item_id")
        .agg(
            F.max(F.when(is_own_day, F.col("clicks"))).alias("_clicks"),
            F.max(F.when(is_own_day, F.col("popularity"))).alias("_popularity"),
            F.max(F.when(closes, F.col("popularity"))).alias("_own_popularity"),
            F.max(F.when(is_last, F.col("propensity"))).alias("_estimated"),
        )
    )
    rows = joined(rows, broadcast_if_small(stats.withColumnRenamed("_served", "event_date"), most))
    estimated = F.when(F.col("uniform"), 1.0).otherwise(F.col("_estimated"))
    chance = F.when(
        F.col("propensity").isNull(), F.greatest(estimated, F.lit(settings.min_propensity))
    ).otherwise(F.greatest("propensity", F.lit(logged_floor or settings.min_propensity)))
    return rows.withColumns(
        {
            "_label": F.col("label"),
            "_propensity": chance,
            **how_shown(rows),
            "_ranker_score": optional(rows, RANKER_SCORE),
            "_sampled": F.lit(0),
            "_key": F.xxhash64("event_date", "event_id"),
            "_item": F.xxhash64("item_id"),
            "_period": period(F.col("event_date")),
        }
    )
