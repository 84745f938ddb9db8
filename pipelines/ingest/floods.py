"""Keeping a bot, or an id that many people share, from dominating what is learned.

A user floods a day with over ten times the rows of the day's 90th-percentile user. Of their rows
the share (limit / rows)² is kept, so the further a user is past the limit, the less they count.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.ingest.events import lot

USUAL_PERCENTILE, TIMES_USUAL = 0.9, 10
LEAST_LIMIT = 100  # rows of a day that any user may have


def flooding_users(events: DataFrame) -> DataFrame:
    """`event_date`, `user_id` and the `_kept_share` of each. A day is judged by itself."""
    users = events.dropna(subset=["user_id"]).groupBy("event_date", "user_id").count()
    usual = F.expr(f"percentile_disc({USUAL_PERCENTILE}) WITHIN GROUP (ORDER BY count)")
    limit = F.greatest(TIMES_USUAL * usual, F.lit(LEAST_LIMIT))
    limits = users.groupBy("event_date").agg(limit.alias("limit"))
    over = users.join(F.broadcast(limits), "event_date", "inner").where("count > limit")
    share = (F.col("limit") / F.col("count")) ** 2
    return over.select("event_date", "user_id", share.alias("_kept_share"))


def with_flood_marked(rows: DataFrame, events: DataFrame) -> DataFrame:
    """Add `_is_flood`, true for the rows to leave out. `events` are all those of
    their days. Rows keep their order."""
    # Computed once, since later plans read these rows several times.
    found = flooding_users(events).toArrow()
    if not len(found):
        return rows.withColumn("_is_flood", F.lit(False))
    users = F.broadcast(events.sparkSession.createDataFrame(found))
    rows = rows.join(users, ["event_date", "user_id"], "left")
    is_flood = lot("flood") >= F.coalesce("_kept_share", F.lit(1.0))
    return rows.withColumn("_is_flood", is_flood).drop("_kept_share")
