"""Giving each click of a second log to an impression."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.stages.ingest.settings import Clicks

SECOND = 10**6
# An earlier impression keeps its click if it is this recent, or under so many times as far from it
# as the later one: people click, come back, and are shown the item again.
RECENT_SECONDS, TIMES_AS_FAR = 300, 10


def attribute(impressions: DataFrame, clicks: DataFrame, settings: Clicks) -> DataFrame:
    """Return the impressions with their labels, and the clicks, which have `_is_click` set and
    `_is_matched` if they found an impression.

    A click counts for the latest impression before it, within the window. Since clocks differ, it
    counts for one just after it instead, unless the earlier one is recent.
    """
    clicked = clicks.select("_key", "event_date", "event_time").withColumns(
        {"_is_click": F.lit(True), "_is_duplicate": F.lit(False)}
    )
    shown = impressions.withColumn("_is_click", F.lit(False))
    rows = shown.unionByName(clicked, allowMissingColumns=True)
    time, is_click = F.unix_micros("event_time"), F.col("_is_click")
    rows = rows.withColumn("_shown_at", F.when(~is_click, time))

    timeline = Window.partitionBy("_key", "_is_duplicate").orderBy(
        "event_time", "_is_click", "event_id"
    )
    waited = time - F.expr("lag(_shown_at) IGNORE NULLS").over(timeline)
    early = F.expr("lead(_shown_at) IGNORE NULLS").over(timeline) - time
    in_window = (waited <= round(settings.window_hours * 3600 * SECOND)).eqNullSafe(True)
    is_recent = in_window & (
        waited <= F.greatest(F.lit(RECENT_SECONDS * SECOND), TIMES_AS_FAR * early)
    )
    in_error = (early <= round(settings.clock_error_seconds * SECOND)).eqNullSafe(True)
    # An anonymous click matches an anonymous impression, but a key must say something.
    can_match = is_click & F.exists("_key", F.isnotnull)
    goes_ahead = can_match & in_error & ~is_recent
    rows = rows.withColumns(
        {"_goes_ahead": goes_ahead, "_goes_back": can_match & in_window & ~goes_ahead}
    )

    # Between two impressions, the clicks that go back come first, so the neighbouring rows decide.
    # An early click is taken to be made when its item was shown.
    click_time = F.coalesce(
        F.when(F.lag("_goes_ahead").over(timeline), F.col("event_time")),
        F.lead(F.when(F.col("_goes_back"), F.col("event_time"))).over(timeline),
    )
    rows = rows.withColumns(
        {"click_time": click_time, "_is_matched": F.col("_goes_ahead") | F.col("_goes_back")}
    )
    return rows.withColumn("label", F.col("click_time").isNotNull().cast("int"))
