"""Fields that sum up earlier days. Uniform rows never count, and nor does the row's own day."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from pipelines.config.schema import Stats
from pipelines.features.declared import RECENT_CLICKS, counter_names
from pipelines.ingest.events import known_on
from pipelines.stats.positions import capped

# Clicks over expected clicks is shrunk towards 1 by this many imagined clicks.
PRIOR_CLICKS = 2.0
UNITS = 10**9


def in_units(value: Column) -> Column:
    """Whole numbers add up the same in any order, and faster than decimals."""
    return (value * UNITS + 0.5).cast("long")


def is_late() -> Column:
    """A click that came on a later day than its impression."""
    return known_on() > F.col("event_date")


def with_expected_clicks(
    events: DataFrame, examination: DataFrame | None, stats: Stats
) -> DataFrame:
    """Add `_expected`: the chance that an average item would be clicked, in that place on that day.

    A day's rows take the examination of the next day, the first on which they are history.
    """
    if examination is None:
        rows = events.withColumn("_seen", F.lit(1.0))
    else:
        by_day = examination.select(
            F.date_sub("event_date", 1).alias("event_date"),
            F.col("position").alias("_place"),
            F.col("examination_ranked").alias("_seen"),
        )
        placed = events.withColumn("_place", capped(stats))
        rows = placed.join(F.broadcast(by_day), ["event_date", "_place"], "left")
    seen = F.coalesce("_seen", F.lit(1.0))
    rate = F.count_if((F.col("label") == 1) & ~is_late()) / (F.sum(in_units(seen)) / UNITS)
    rates = rows.where(~F.col("uniform")).groupBy("event_date").agg(rate.alias("_rate"))
    rated = rows.join(F.broadcast(rates), "event_date", "left")
    return rated.withColumn("_expected", seen * F.col("_rate")).drop("_place", "_seen", "_rate")


def days_before(key: Sequence[str], days: int) -> WindowSpec:
    return Window.partitionBy(*key).orderBy(F.unix_date("event_date")).rangeBetween(-days, -1)


def counters(
    events: DataFrame, name: str, key: Sequence[str], windows: Sequence[int], has_late_clicks: bool
) -> DataFrame:
    """For each key and day with events: impressions, and clicks over expected clicks.

    Raw click rate would credit an item for the positions that it was given.
    """

    def ranked(value: Column) -> Column:
        return F.sum(F.when(~F.col("uniform"), value))

    daily = (
        events.dropna(subset=list(key))
        .groupBy(*key, "event_date")
        .agg(
            ranked(F.lit(1)).alias("_shown"),
            ranked(F.col("label")).alias("_clicks"),
            ranked(in_units(F.col("_expected"))).alias("_expected"),
            F.collect_list(F.when(is_late() & ~F.col("uniform"), known_on())).alias("_late"),
        )
    )
    columns = []
    for days in windows:
        shown, clicks, expected = (
            F.coalesce(F.sum(count).over(days_before(key, days)).cast("double"), F.lit(0.0))
            for count in ("_shown", "_clicks", "_expected")
        )
        if has_late_clicks:
            late = F.flatten(F.collect_list("_late").over(days_before(key, days)))
            clicks -= F.size(F.filter(late, lambda day: day >= F.col("event_date")))
        impressions, coec = counter_names(name, days)
        columns += [
            shown.alias(impressions),
            ((clicks + PRIOR_CLICKS) / (expected / UNITS + PRIOR_CLICKS)).alias(coec),
        ]
    return daily.select(*key, "event_date", *columns)


def recent_clicks(events: DataFrame, length: int, days: int) -> DataFrame:
    """For each user and day with events: the items clicked last before that day, latest first."""

    def latest(clicks: Column) -> Column:
        return F.slice(F.sort_array(clicks, asc=False), 1, length)

    is_click = (F.col("label") == 1) & ~F.col("uniform")
    click = F.struct("event_time", "item_id", known_on().alias("known"))
    timely, late = (
        F.collect_list(F.when(is_click & (is_late() == v), click)) for v in (False, True)
    )
    users = events.dropna(subset=["user_id"]).groupBy("user_id", "event_date")
    daily = users.agg(F.concat(latest(timely), late).alias("_clicks"))
    window = F.flatten(F.collect_list("_clicks").over(days_before(["user_id"], days)))
    earlier = latest(F.filter(window, lambda click: click["known"] < F.col("event_date")))
    return daily.select("user_id", "event_date", earlier.getField("item_id").alias(RECENT_CLICKS))
