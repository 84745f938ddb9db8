"""From good rows to events: redelivered rows dropped, ids given, clicks attributed."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F


def unique_by_id(rows: DataFrame, redelivery_days: int) -> DataFrame:
    """Drop a row whose id was also seen on its day or in the `redelivery_days` before."""
    arrivals = Window.partitionBy("_id").orderBy(
        "event_date", "event_time", "_context", "_row", "_folders"
    )
    since_last = F.datediff("event_date", F.lag("event_date").over(arrivals))
    marked = rows.withColumns({"event_id": F.col("_id"), "_since": since_last})
    return marked.where(F.col("_since").isNull() | (F.col("_since") > redelivery_days))


def unique_by_content(rows: DataFrame, timed_days: Collection[date]) -> DataFrame:
    """Drop repeats of a whole row, on days whose times have a time of day.

    Without one, identical rows may well be separate impressions. An event's id does not depend on
    its label, so a corrected label restates the same event.
    """
    identity = F.xxhash64("event_date", "event_time", "user_id", F.lit(0), "item_id", "position")
    alike = Window.partitionBy("_identity").orderBy("_context", "_row", "_folders")
    marked = rows.withColumn("_identity", identity).withColumn(
        "_repeat", F.lag("_row").over(alike).eqNullSafe(F.col("_row"))
    )
    kept = marked.where(~(F.col("_repeat") & F.col("event_date").isin(list(timed_days))))
    event_id = F.concat_ws("-", F.lpad(F.hex("_identity"), 16, "0"), F.row_number().over(alike))
    return kept.withColumn("event_id", event_id)


def attribute(impressions: DataFrame, clicks: DataFrame, window_hours: float) -> DataFrame:
    """Label each impression: a click counts for the latest one before it, within the window."""
    shown = impressions.withColumn("_is_click", F.lit(False))
    clicked = clicks.select("_key", "event_time", F.lit(True).alias("_is_click"))
    timeline = Window.partitionBy("_key").orderBy("event_time", "_is_click", "event_id")
    next_click = F.lead(F.when(F.col("_is_click"), F.col("event_time"))).over(timeline)
    wait = F.unix_micros(next_click) - F.unix_micros("event_time")
    click_time = F.when(wait <= round(window_hours * 3600 * 10**6), next_click)
    # An anonymous click matches an anonymous impression, but a key must say something.
    has_key = F.exists("_key", F.isnotnull)
    both = shown.unionByName(clicked.where(has_key), allowMissingColumns=True)
    timed = both.withColumn("click_time", click_time).where(~F.col("_is_click"))
    return timed.withColumn("label", F.col("click_time").isNotNull().cast("int"))


def known_on() -> Column:
    """The day on which an event's label was settled. It is history only from the day after."""
    return F.coalesce(F.to_date("click_time"), F.col("event_date"))


def label_as_of(day: date) -> Column:
    """The label as it stood when `day` began."""
    return F.when(known_on() < day, F.col("label")).otherwise(0)


def lot(purpose: str) -> Column:
    """A number in [0, 1) for each event, the same in every run."""
    return F.pmod(F.xxhash64("event_date", "event_id", F.lit(purpose)), F.lit(2**30)) / 2**30
