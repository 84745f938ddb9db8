"""Attribute each click of a separate click log to an impression."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.stages.ingest.settings import Clicks

SECOND = 10**6
# A click between two impressions stays with the earlier one if that is within `RECENT_SECONDS`, or
# at most `TIMES_AS_FAR` times as far from the click as the later one. The reason is that people
# click, come back, and are shown the item again.
RECENT_SECONDS, TIMES_AS_FAR = 300, 10


def attribute(impressions: DataFrame, clicks: DataFrame, settings: Clicks) -> DataFrame:
    """Label the impressions from the clicks, and return the rows of both in one DataFrame.

    Impressions get `label` and `click_time`. Clicks have `_is_click` set, and `_is_matched` too if
    they found an impression.

    A click counts for the latest impression of its key before it, within the window. Since clocks
    differ, it counts for one just after it instead, unless the earlier one is recent.
    """
    click_rows = clicks.select("_key", "event_date", "event_time").withColumns(
        {"_is_click": F.lit(True), "_is_duplicate": F.lit(False)}
    )
    impression_rows = impressions.withColumn("_is_click", F.lit(False))
    rows = impression_rows.unionByName(click_rows, allowMissingColumns=True)
    time, is_click = F.unix_micros("event_time"), F.col("_is_click")
    rows = rows.withColumn("_shown_at", F.when(~is_click, time))

    timeline = Window.partitionBy("_key", "_is_duplicate").orderBy(
        "event_time", "_is_click", "event_id"
    )
    since_previous = time - F.expr("lag(_shown_at) IGNORE NULLS").over(timeline)
    until_next = F.expr("lead(_shown_at) IGNORE NULLS").over(timeline) - time
    in_window = (since_previous <= round(settings.window_hours * 3600 * SECOND)).eqNullSafe(True)
    is_recent = in_window & (
        since_previous <= F.greatest(F.lit(RECENT_SECONDS * SECOND), TIMES_AS_FAR * until_next)
    )
    in_clock_error = (until_next <= round(settings.clock_error_seconds * SECOND)).eqNullSafe(True)
    # An anonymous click matches an anonymous impression, but a key of only nulls matches nothing.
    can_match = is_click & F.exists("_key", F.isnotnull)
    goes_ahead = can_match & in_clock_error & ~is_recent
    rows = rows.withColumns(
        {"_goes_ahead": goes_ahead, "_goes_back": can_match & in_window & ~goes_ahead}
    )

    # Between two impressions, the clicks for the earlier one come before those for the later one,
    # so an impression need only look at the row on either side of it. A click that is stamped
    # before its impression is given the impression's time.
    click_time = F.coalesce(
        F.when(F.lag("_goes_ahead").over(timeline), F.col("event_time")),
        F.lead(F.when(F.col("_goes_back"), F.col("event_time"))).over(timeline),
    )
    rows = rows.withColumns(
        {"click_time": click_time, "_is_matched": F.col("_goes_ahead") | F.col("_goes_back")}
    )
    return rows.withColumn("label", F.col("click_time").isNotNull().cast("int"))
