"""The fields that sum up earlier days: counters and recent clicks.

Uniform rows never count, and nor do the row's own day and the days that are left out.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import on_days
from pipelines.io.names import CONTEXT, optional
from pipelines.stages.features.declared import RECENT_CLICKS, corrects_counters, counter_names
from pipelines.stages.ingest.events import label_as_of, label_settled_on
from pipelines.stages.stats.curves import with_curve

# Clicks over expected clicks is shrunk towards 1 by this many imagined clicks.
PRIOR_CLICKS = 2.0
UNITS = 10**9


class Target(NamedTuple):
    """Which days and keys to sum up the history for."""

    days: Sequence[date]
    is_left_out: Column  # whether an event is of a day that does not count
    every_key: bool  # for one day: all keys that have a history, and not those of its events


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


def counters(
    events: DataFrame, name: str, key: Sequence[str], config: Config, target: Target
) -> DataFrame:
    """Count impressions, and clicks over expected clicks, in the windows before each day.

    `events` come from `with_expected_clicks`, and `name` starts the names of the counters' columns.

    The raw ratio is not corrected for position, so it credits an item for the positions that it
    was given. Only the method `plain` reads it.
    """
    expectations = ["_expected", *["_raw_expected"] * corrects_counters(config)]
    measures = {"_shown": F.lit(1), "_clicks": F.col("label")}
    measures |= {column: in_units(F.col(column)) for column in expectations}
    is_counted = F.col("_is_counted") & ~target.is_left_out
    rows = events.dropna(subset=list(key)).withColumns(
        {column: F.when(is_counted, value) for column, value in measures.items()}
    )
    windows = sorted(set(config.fields.counter_windows))
    if len(target.days) == 1:
        sums = sums_before_day(rows, key, list(measures), windows, target)
    else:
        sums = sliding_sums(rows, key, list(measures), windows, bool(config.log.clicks))
    columns: list[Column] = []
    for days in windows:
        shown, clicks, *expected = (
            F.coalesce(F.col(f"{column}_{days}").cast("double"), F.lit(0.0)) for column in measures
        )
        ratios = ((clicks + PRIOR_CLICKS) / (units / UNITS + PRIOR_CLICKS) for units in expected)
        named = zip([shown, *ratios], counter_names(name, days), strict=False)
        columns += (value.alias(column) for value, column in named)
    return sums.where(on_days(target.days)).select(*key, "event_date", *columns)


def sums_before_day(
    rows: DataFrame,
    key: Sequence[str],
    measures: Sequence[str],
    windows: Sequence[int],
    target: Target,
) -> DataFrame:
    """Return what `sliding_sums` does for the target's only day. One day needs no sorting."""
    (day,) = target.days
    age = F.datediff(F.lit(day), "event_date")
    sums = (
        F.sum(F.when(age.between(1, days), F.col(measure))).alias(f"{measure}_{days}")
        for measure in measures
        for days in windows
    )
    rows = rows.withColumn("_clicks", F.col("_clicks") * label_as_of(day))
    totals = rows.groupBy(*key).agg(*sums, F.bool_or(age == 0).alias("_has_event"))
    return totals.where(F.col("_has_event") | target.every_key).withColumn("event_date", F.lit(day))


def sliding_sums(
    rows: DataFrame,
    key: Sequence[str],
    measures: Sequence[str],
    windows: Sequence[int],
    has_late_clicks: bool,
) -> DataFrame:
    """Sum each measure over each window of earlier days, as the column `<measure>_<window>`.

    There is a row for each key and day with events. The measure `_clicks` leaves out those that
    came on or after that day.
    """
    totals = [F.sum(measure).alias(measure) for measure in measures]
    if has_late_clicks:
        came_on = F.when(is_late() & (F.col("_clicks") == 1), label_settled_on())
        totals.append(F.collect_list(came_on).alias("_late"))
    sums: dict[str, Column] = {}
    for days in windows:
        before = Window.partitionBy(*key).orderBy(F.unix_date("event_date")).rangeBetween(-days, -1)
        sums |= {f"{measure}_{days}": F.sum(measure).over(before) for measure in measures}
        if has_late_clicks:
            late_days = F.flatten(F.collect_list("_late").over(before))
            unknown = F.filter(late_days, lambda day: day >= F.col("event_date"))
            sums[f"_clicks_{days}"] -= F.size(unknown)
    return rows.groupBy(*key, "event_date").agg(*totals).withColumns(sums)


def recent_clicks(events: DataFrame, config: Config, target: Target) -> DataFrame:
    """List the items that a user clicked last before each day, the latest first."""
    length, window_days = config.fields.recent_clicks, config.fields.recent_days
    events = events.dropna(subset=["user_id"])
    clicks = events.where((F.col("label") == 1) & ~F.col("uniform") & ~target.is_left_out)
    # Of the clicks that count on the same days, only the latest few can ever be listed.
    alike = Window.partitionBy("user_id", "event_date", "known")
    place = F.row_number().over(alike.orderBy(F.desc("event_time"), F.desc("item_id")))
    clicks = clicks.withColumn("known", label_settled_on()).withColumn("_place", place)
    click = F.struct("event_time", "item_id", "known", "event_date")
    users = (
        clicks.where(F.col("_place") <= length)
        .groupBy("user_id")
        .agg(F.sort_array(F.collect_list(click), asc=False).alias("_clicks"))
    )
    if target.every_key:
        rows = users.withColumn("event_date", F.lit(*target.days))
    else:
        wanted = events.where(on_days(target.days)).select("user_id", "event_date").distinct()
        rows = wanted.join(users, "user_id", "left")

    def counts(click: Column) -> Column:
        age = F.datediff("event_date", click["event_date"])
        return age.between(1, window_days) & (click["known"] < F.col("event_date"))

    items = F.slice(F.filter("_clicks", counts), 1, length).getField("item_id")
    return rows.select("user_id", "event_date", F.coalesce(items, F.array()).alias(RECENT_CLICKS))
