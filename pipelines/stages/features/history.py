"""The fields that sum up earlier days: counters and recent clicks.

Uniform rows never count, and nor do the row's own day and the days that are left out.
"""

from collections.abc import Sequence
from datetime import date

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import CONTEXT, optional
from pipelines.stages.features.declared import RECENT_CLICKS, corrects_counters, counter_names
from pipelines.stages.ingest.events import label_settled_on
from pipelines.stages.stats.curves import with_curve

# Clicks over expected clicks is shrunk towards 1 by this many imagined clicks.
PRIOR_CLICKS = 2.0
UNITS = 10**9


def in_units(value: Column) -> Column:
    """Return `value` as a whole number of 1 / `UNITS`, rounded.

    Whole numbers add up the same in any order, and faster than decimals.
    """
    return (value * UNITS + 0.5).cast("long")


def is_late() -> Column:
    """Return whether an event's click came on a later day than its impression."""
    return label_settled_on() > F.col("event_date")


def with_expected_clicks(
    events: DataFrame, position_stats: DataFrame | None, config: Config
) -> DataFrame:
    """Add the chance that an average item would have been clicked in place of each event.

    `_expected` allows for the row's position and context, and `_raw_expected` is the day's plain
    click rate. `_is_counted` is false for uniform rows and floods, so `events` must have
    `_is_flood`.

    A day's rows take the examination of the next day, the first on which they are history.
    """
    rows = events.withColumn("_is_counted", ~F.col("uniform") & ~F.col("_is_flood"))
    context = F.lit("")
    if corrects_counters(config):
        context = F.coalesce(optional(rows, CONTEXT), context)
    if position_stats is None:
        rows = rows.withColumn("_seen", F.lit(1.0))
    else:
        curves = position_stats.withColumn("event_date", F.date_sub("event_date", 1))
        rows = with_curve(rows, curves, {"_seen": "examination_ranked"}, config.stats)
    examination = F.coalesce("_seen", F.lit(1.0))
    rows = rows.withColumn("_context", context)
    totals = (
        rows.where("_is_counted")
        .groupBy("event_date", "_context")
        .agg(
            F.count_if((F.col("label") == 1) & ~is_late()).alias("clicks"),
            F.count("*").alias("rows"),
            (F.sum(in_units(examination)) / UNITS).alias("looks"),
        )
    )
    same_day = Window.partitionBy("event_date")
    rates = totals.select(
        "event_date",
        "_context",
        (F.col("clicks") / F.col("looks")).alias("_rate"),
        (F.sum("clicks").over(same_day) / F.sum("rows").over(same_day)).alias("_raw_expected"),
    )
    with_rates = rows.join(F.broadcast(rates), ["event_date", "_context"], "left")
    return with_rates.withColumn("_expected", examination * F.col("_rate")).drop(
        "_context", "_seen", "_rate"
    )


def days_before(key: Sequence[str], days: int) -> WindowSpec:
    """Return a window over a key's rows of the `days` days before a row's day, not on it."""
    return Window.partitionBy(*key).orderBy(F.unix_date("event_date")).rangeBetween(-days, -1)


def with_next_day(daily: DataFrame, key: Sequence[str], day: date | None) -> DataFrame:
    """Give each key of these daily totals an empty row on `day`, whose events have not come yet.

    If `day` is None, return the totals as they are.
    """
    return (
        union([daily, daily.select(*key).distinct().withColumn("event_date", F.lit(day))])
        if day
        else daily
    )


def counters(
    events: DataFrame,
    name: str,
    key: Sequence[str],
    config: Config,
    is_left_out: Column,
    next_day: date | None = None,
) -> DataFrame:
    """Count impressions, and clicks over expected clicks, in the windows before each day.

    There is a row for each key and day with events, and for each key on `next_day`. `events` come
    from `with_expected_clicks`, and `name` starts the names of the counters' columns.

    The raw ratio is not corrected for position, so it credits an item for the positions that it
    was given. Only the method `plain` reads it.
    """
    is_counted = F.col("_is_counted") & ~is_left_out
    expectations = ["_expected", *["_raw_expected"] * corrects_counters(config)]

    def sum_counted(value: Column) -> Column:
        return F.sum(F.when(is_counted, value))

    daily = (
        events.dropna(subset=list(key))
        .groupBy(*key, "event_date")
        .agg(
            sum_counted(F.lit(1)).alias("_shown"),
            sum_counted(F.col("label")).alias("_clicks"),
            *(sum_counted(in_units(F.col(column))).alias(column) for column in expectations),
            F.collect_list(F.when(is_late() & is_counted, label_settled_on())).alias("_late"),
        )
    )
    daily = with_next_day(daily, key, next_day)
    columns: list[Column] = []
    for days in sorted(set(config.fields.counter_windows)):
        shown, clicks, *expected = (
            F.coalesce(F.sum(count).over(days_before(key, days)).cast("double"), F.lit(0.0))
            for count in ("_shown", "_clicks", *expectations)
        )
        if config.log.clicks:
            late_click_days = F.flatten(F.collect_list("_late").over(days_before(key, days)))
            clicks -= F.size(F.filter(late_click_days, lambda day: day >= F.col("event_date")))
        ratios = ((clicks + PRIOR_CLICKS) / (units / UNITS + PRIOR_CLICKS) for units in expected)
        columns += (
            column_value.alias(column_name)
            for column_value, column_name in zip(
                [shown, *ratios], counter_names(name, days), strict=False
            )
        )
    return daily.select(*key, "event_date", *columns)


def recent_clicks(
    events: DataFrame, length: int, days: int, is_left_out: Column, next_day: date | None = None
) -> DataFrame:
    """List the items that a user clicked last before each day, the latest first.

    There is a row for each user and day with events, and for each user on `next_day`.
    """

    def latest(clicks: Column) -> Column:
        return F.slice(F.sort_array(clicks, asc=False), 1, length)

    is_click = (F.col("label") == 1) & ~F.col("uniform") & ~is_left_out
    click = F.struct("event_time", "item_id", label_settled_on().alias("known"))
    timely, late = (
        F.collect_list(F.when(is_click & (is_late() == wants_late), click))
        for wants_late in (False, True)
    )
    users = events.dropna(subset=["user_id"]).groupBy("user_id", "event_date")
    daily = users.agg(F.concat(latest(timely), late).alias("_clicks"))
    daily = with_next_day(daily, ["user_id"], next_day)
    window_clicks = F.flatten(F.collect_list("_clicks").over(days_before(["user_id"], days)))
    known_clicks = latest(
        F.filter(window_clicks, lambda click: click["known"] < F.col("event_date"))
    )
    return daily.select(
        "user_id", "event_date", known_clicks.getField("item_id").alias(RECENT_CLICKS)
    )
