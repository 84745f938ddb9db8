"""Compute each item's popularity and its forecast (PDA), and its propensity (DIB)."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.stages.stats.settings import Stats
from pipelines.stages.stats.windows import daily_counts_before

MIN_FORECAST = 1e-9


def lookback(settings: Stats) -> int:
    """Return how many days back the statistics read: the window, or two periods if longer."""
    return max(settings.window_days, 2 * settings.period_days)


def relative(count: Column, largest: Column) -> Column:
    """Return an item's count over the `largest` of any item, or 0 if all counts are 0."""
    return F.when(largest > 0, count / largest).otherwise(0.0)


def forecast(last: Column, previous: Column, trend: float) -> Column:
    """Forecast popularity by PDA's m̃ = m_T + α (m_T - m_{T-1}), clipped to (0, 1]."""
    return F.least(F.greatest(last + trend * (last - previous), F.lit(MIN_FORECAST)), F.lit(1.0))


def propensity(impressions: Column, largest: Column, settings: Stats) -> Column:
    """Return an item's propensity by the DIB paper's equation 21, clipped from below.

    That is its impressions over the most shown item's, to the power `propensity_power`.
    """
    chance = F.pow(relative(impressions, largest), settings.propensity_power)
    return F.greatest(chance, F.lit(settings.min_propensity))


def item_stats(
    events: DataFrame, days: Collection[date], settings: Stats, skipped: Collection[date] = ()
) -> DataFrame:
    """Return each item's impressions, clicks, popularity, forecast and propensity for each of
    `days`.

    A day's row sums up the days before it. Uniform rows are left out, since they say nothing of
    what the system chooses to show. `events` must lack the days in `skipped`, and the periods of
    popularity step over those.
    """
    daily = daily_counts_before(
        events.where(~F.col("uniform")), ["item_id"], days, lookback(settings)
    )
    age = unskipped_age = F.col("age")
    for day in sorted(skipped):
        unskipped_age -= F.datediff("event_date", F.lit(day)).between(1, age).cast("int")

    def total(column: str, age: Column, first: int, last: int) -> Column:
        return F.sum(F.when(age.between(first, last), F.col(column)).otherwise(0))

    window, period = settings.window_days, settings.period_days
    totals = daily.groupBy("event_date", "item_id").agg(
        total("shown", age, 1, window).alias("impressions"),
        total("clicked", age, 1, window).alias("clicks"),
        total("clicked", unskipped_age, 1, period).alias("last"),
        total("clicked", unskipped_age, period + 1, 2 * period).alias("previous"),
    )
    day_maxima = totals.groupBy("event_date").agg(
        *(F.max(name).alias(f"top_{name}") for name in ("impressions", "last", "previous"))
    )
    last = relative(F.col("last"), F.col("top_last"))
    # With one period of history there is no trend to extend.
    previous = F.when(F.col("top_previous") > 0, F.col("previous") / F.col("top_previous"))
    return totals.join(F.broadcast(day_maxima), "event_date", "inner").select(
        "event_date",
        "item_id",
        "impressions",
        "clicks",
        last.alias("popularity"),
        forecast(last, F.coalesce(previous, last), settings.trend).alias("popularity_forecast"),
        propensity(F.col("impressions"), F.col("top_impressions"), settings).alias("propensity"),
    )
