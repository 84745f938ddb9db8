"""Find the rows that were shown together (a slate), and whether a click came above a row."""

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, REQUEST, optional

MAX_PAUSE_SECONDS = 10  # with no `log.request`, a longer pause starts a new slate


def with_slates(rows: DataFrame) -> DataFrame:
    """Add `_visitor` and `_slate`, which together identify the rows that were shown together.

    `_visitor` is a hash of the user, day and context. `_slate` is null for a row whose slate cannot
    be known, or that has no position.

    Without a request, a slate is a user's rows with no long pause between them. If positions repeat
    there, the page was loaded again: each position's second row is in the second slate. Where times
    are too coarse to say which row came second, there is no slate.
    """
    request = optional(rows, REQUEST)
    # An anonymous row belongs with its request, or else stands alone.
    visitor = F.xxhash64(
        F.coalesce("user_id", request, "event_id"), "event_date", optional(rows, CONTEXT)
    )
    rows = rows.withColumns({"_visitor": visitor, "_time": F.unix_millis("event_time")})
    in_time = Window.partitionBy("_visitor").orderBy("_time")
    is_pause = F.col("_time") - F.lag("_time").over(in_time) > 1000 * MAX_PAUSE_SECONDS
    rows = rows.withColumn("_is_pause", is_pause)
    burst = F.count_if("_is_pause").over(in_time)
    rows = rows.withColumn("_burst", F.xxhash64(request, F.when(request.isNull(), burst)))

    same_position = Window.partitionBy("_visitor", "_burst", "position").orderBy("_time")
    page_load = F.rank().over(same_position)
    is_order_known = (
        F.count("*").over(same_position) == page_load
    )  # the count includes rows of the same time
    is_grouped = request.isNotNull() | (F.col("user_id").isNotNull() & F.col("_time").isNotNull())
    slate = F.when(
        is_grouped & is_order_known & F.col("position").isNotNull(), F.xxhash64("_burst", page_load)
    )
    return rows.withColumn("_slate", slate).drop("_time", "_is_pause", "_burst")


def of_slate() -> WindowSpec:
    """Return a window over each slate, for the rows that `with_slates` returns."""
    return Window.partitionBy("_visitor", "_slate")


def has_click_above() -> Column:
    """Return whether an earlier position of the row's slate was clicked.

    It works on the rows that `with_slates` returns, and is false where the slate is not known.
    """
    above = of_slate().orderBy("position").rowsBetween(Window.unboundedPreceding, -1)
    return F.col("_slate").isNotNull() & (F.count_if(F.col("label") == 1).over(above) > 0)
