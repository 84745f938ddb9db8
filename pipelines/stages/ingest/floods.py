"""Keep a bot, or an id that many people share, from dominating what is learned.

A user floods a day with over ten times the rows of the day's 90th-percentile user. Of their rows
the share (limit / rows)² is kept, so the further a user is past the limit, the less they count.

A user who clicks as no person does is a bot, and none of their rows of that day is kept. An
anonymous request is judged as a user is. Only clicks made on the day itself count, so that later
clicks do not change the verdict.
"""

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.engine.stage import Inputs, Workspace
from pipelines.io.frames import on_days
from pipelines.io.names import REQUEST, optional
from pipelines.runtime import storage
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.events import label_settled_on, lot

VERSION = 1  # raise it when the rules change, so that cached days are judged again
FLOODERS = pa.schema(
    {"event_date": pa.date32(), "_sender": pa.int64(), "_kept_share": pa.float64()}
)
USUAL_PERCENTILE, TIMES_USUAL = 0.9, 10
LEAST_LIMIT = 100  # any user may have this many rows on a day


def clicks_nearly_everything() -> Column:
    """Return whether a user clicks at least nine rows in ten, too many times for it to be chance.

    It is false on a day when over 40% of all rows are clicked.
    """
    clicks, rate, day_rate = F.col("clicks"), F.col("clicks") / F.col("rows"), F.col("day_rate")
    is_beyond_chance = (clicks >= 8) & (F.pow(day_rate, clicks) < 1e-7)
    return (rate >= 0.9) & (day_rate <= 0.4) & is_beyond_chance


def dominates_the_clicks() -> Column:
    """Return whether a user makes an outsized part of the day's clicks.

    That takes over 20 clicks, over 1% of the day's, and over five times as many as the
    90th-percentile clicker, at over three times the day's click rate.
    """
    clicks = F.col("clicks")
    limit = F.greatest(0.01 * F.col("day_clicks"), 5 * F.col("usual_clicks"), F.lit(20))
    return (clicks > limit) & (clicks / F.col("rows") > 3 * F.col("day_rate"))


def with_sender(rows: DataFrame) -> DataFrame:
    """Add `_sender`, a hash of the user, or of the request for an anonymous row. It is null where
    the row has neither."""
    request = optional(rows, REQUEST)
    anonymous = F.when(request.isNotNull(), F.xxhash64(F.lit("request"), request))
    sender = F.when(F.col("user_id").isNotNull(), F.xxhash64("user_id")).otherwise(anonymous)
    return rows.withColumn("_sender", sender)


def flooding_users(events: DataFrame) -> pa.Table:
    """Return the `event_date`, `_sender` and `_kept_share` of each flooding user and each bot.

    `_kept_share` is the share of their rows to keep, and is 0 for a bot. Each day is judged by its
    own events only.
    """
    is_timely_click = (F.col("label") == 1) & (label_settled_on() == F.col("event_date"))
    senders = (
        with_sender(events)
        .groupBy("event_date", "_sender", F.col("user_id").isNotNull().alias("is_user"))
        .agg(F.count("*").alias("rows"), F.count_if(is_timely_click).alias("clicks"))
    )

    def percentile(value: str) -> Column:
        return F.expr(f"percentile_disc({USUAL_PERCENTILE}) WITHIN GROUP (ORDER BY {value})")

    day_totals = senders.groupBy("event_date").agg(
        F.greatest(TIMES_USUAL * percentile("if(is_user, rows, null)"), F.lit(LEAST_LIMIT)).alias(
            "most"
        ),
        percentile("if(_sender IS NOT NULL AND clicks > 0, clicks, null)").alias("usual_clicks"),
        F.sum("clicks").alias("day_clicks"),
        (F.sum("clicks") / F.sum("rows")).alias("day_rate"),
    )
    is_bot = clicks_nearly_everything() | dominates_the_clicks()
    is_flooding = F.col("is_user") & (F.col("rows") > F.col("most"))
    kept_share = F.when(is_bot, 0.0).when(is_flooding, (F.col("most") / F.col("rows")) ** 2)
    with_day_totals = senders.join(F.broadcast(day_totals), "event_date", "inner")
    shares = with_day_totals.select("event_date", "_sender", kept_share.alias("_kept_share"))
    return shares.dropna().toArrow().cast(FLOODERS)


def cached_flooding_users(inputs: Inputs, workspace: Workspace) -> pa.Table:
    """Return the `flooding_users` of all days of `events` that a stage reads.

    Each day's are kept in the cache, so that its events are searched once and not on every night.
    """
    folder = f"{workspace.cache or workspace.scratch}/floods"
    stamps = {
        day: {b"events": fingerprint(VERSION, record.fingerprint, record.ended).encode()}
        for day, record in inputs.records["ingest"].items()
    }
    stored, by_day = storage.names(folder), {}
    for day in (day for day in stamps if f"{day}.parquet" in stored):
        flooders = storage.read_parquet(f"{folder}/{day}.parquet")
        if flooders.schema.metadata == stamps[day]:
            by_day[day] = flooders
    if missing := stamps.keys() - by_day.keys():
        flooders = flooding_users(inputs.table("events").where(on_days(missing)))
        for day in missing:
            by_day[day] = flooders.filter(pc.field("event_date") == day)
            stamped = by_day[day].replace_schema_metadata(stamps[day])
            storage.write_parquet(f"{folder}/{day}.parquet", stamped)
    return pa.concat_tables([FLOODERS.empty_table(), *by_day.values()]).combine_chunks()


def with_flood_marked(rows: DataFrame, flooders: pa.Table) -> DataFrame:
    """Add `_is_flood`, which is true for the rows of bots and flooding users that are left out.

    `flooders` are the `flooding_users` of the rows' days. Rows keep their order.
    """
    if not len(flooders):
        return rows.withColumn("_is_flood", F.lit(False))
    senders = F.broadcast(rows.sparkSession.createDataFrame(flooders))
    rows = with_sender(rows).join(senders, ["event_date", "_sender"], "left")
    is_flood = lot("flood") >= F.coalesce("_kept_share", F.lit(1.0))
    return rows.withColumn("_is_flood", is_flood).drop("_sender", "_kept_share")
