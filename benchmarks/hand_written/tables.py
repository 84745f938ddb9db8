"""The hand-written pipeline's events, statistics and features."""

from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from benchmarks.hand_written.job import COUNTER_WINDOWS, RECENT_CLICKS, SIDES, WINDOW, Job

MEASURES = ("shown", "click", "expected")


def ingest(job: Job) -> None:
    start, end = (
        1000 * int(datetime.combine(day, time(), UTC).timestamp())
        for day in (job.days[0], job.day + timedelta(1))
    )
    log = job.source("delta_log").where(F.col("time_ms").between(start, end - 1))
    rows = log.where("item_id IS NOT NULL AND click IN (0, 1)").dropDuplicates()
    moment = F.timestamp_millis("time_ms")
    job.write("events", rows.withColumns({"event_date": F.to_date(moment), "hour": F.hour(moment)}))


def before(key: str, days: int, last: int = -1) -> WindowSpec:
    return Window.partitionBy(key).orderBy(F.unix_date("event_date")).rangeBetween(-days, last)


def stats(job: Job) -> None:
    """Write each slot's click rate, and each item's impressions, clicks and propensity."""
    events, totals = (
        job.read("events", -WINDOW),
        [F.count("*").alias("n"), F.sum("click").alias("c")],
    )
    so_far = before("slot", WINDOW, 0)
    slots = events.groupBy("slot", "event_date").agg(*totals)
    slots = slots.withColumn("expected", F.sum("c").over(so_far) / F.sum("n").over(so_far))
    job.write("position_stats", slots.where(F.col("event_date") >= job.days[0]))

    daily = events.groupBy("item_id", F.col("event_date").alias("shown_on")).agg(*totals)
    daily = daily.withColumn("event_date", F.explode(F.lit(job.days)))
    items = (
        daily.where(F.datediff("event_date", "shown_on").between(1, WINDOW))
        .groupBy("event_date", "item_id")
        .agg(F.sum("n").alias("impressions"), F.sum("c").alias("clicks"))
    )
    share = F.col("impressions") / F.max("impressions").over(Window.partitionBy("event_date"))
    job.write("item_stats", items.withColumn("propensity", F.sqrt(share)))


def history(job: Job, last: int) -> DataFrame:
    """Return the window's events up to `last` days after the job's, with the `MEASURES`."""
    curves = job.read("position_stats", -WINDOW).select("event_date", "slot", "expected")
    events = job.read("events", -WINDOW, last).withColumn("shown", F.lit(1))
    return events.join(F.broadcast(curves), ["event_date", "slot"], "left")


def counters(side: str, total: Callable[[str, int], Column]) -> list[Column]:
    """Return the counters, given the `total` of a measure over a number of days."""
    columns = []
    for days in COUNTER_WINDOWS:
        shown, clicks, expected = (F.coalesce(total(m, days), F.lit(0.0)) for m in MEASURES)
        columns.append(shown.alias(f"{side}_impressions_{days}d"))
        columns.append(((clicks + 2) / (expected + 2)).alias(f"{side}_coec_{days}d"))
    return columns


def latest(clicks: Column) -> Column:
    return F.slice(F.sort_array(clicks, asc=False), 1, RECENT_CLICKS)


def entities(job: Job) -> None:
    """Write each user's and each item's fields, as they are when the job's day begins."""
    events, age = history(job, -1), F.datediff(F.lit(job.day), "event_date")
    clicks = latest(F.collect_list(F.struct("time_ms", "item_id")))["item_id"].alias("recent")
    for side in SIDES:
        totals = counters(side, lambda measure, days: F.sum(F.when(age <= days, F.col(measure))))
        key = f"{side}_id"
        rows = job.dimension(side).join(events.groupBy(key).agg(*totals), key, "left")
        if side == "user":
            rows = rows.join(events.where("click = 1").groupBy(key).agg(clicks), key, "left")
        job.write(f"{side}_features", rows.withColumn("event_date", F.lit(job.day)))


def features(job: Job) -> None:
    """Give the events their fields. One day takes them from the entity tables."""
    rows = job.read("events", 1 - len(job.days))
    for side in SIDES:
        if job.is_first:
            rows = rows.join(daily_fields(job, side), [f"{side}_id", "event_date"], "left")
        else:
            rows = rows.join(job.read(f"{side}_features"), [f"{side}_id", "event_date"], "left")
    for side in SIDES if job.is_first else ():
        rows = rows.join(F.broadcast(job.dimension(side)), f"{side}_id", "left")
    job.write("features", rows)


def daily_fields(job: Job, side: str) -> DataFrame:
    """Return the counters of each user or item, and a user's recent clicks, on each of its days."""
    key, events = f"{side}_id", history(job, 0)
    daily = events.groupBy(key, "event_date").agg(*(F.sum(m).alias(m) for m in MEASURES))
    fields = counters(side, lambda measure, days: F.sum(measure).over(before(key, days)))
    if side == "user":
        days = events.where("click = 1").groupBy(key, "event_date")
        clicks = days.agg(latest(F.collect_list(F.struct("time_ms", "item_id"))).alias("clicks"))
        daily = daily.join(clicks, [key, "event_date"], "left")
        in_window = F.flatten(F.collect_list("clicks").over(before(key, WINDOW)))
        fields.append(latest(in_window)["item_id"].alias("recent"))
    return daily.select(key, "event_date", *fields)
