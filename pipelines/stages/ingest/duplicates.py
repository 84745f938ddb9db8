"""Tell a row that was delivered twice from a second impression, and give events their ids."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.io.names import REQUEST, optional
from pipelines.stages.ingest.parts import UNITS, Part

# Equal anonymous rows are no coincidence if the clock has this many ticks for each anonymous row.
TICKS_PER_ROW = 20
LEAST_SPAN_SECONDS, LEAST_JUDGED_ROWS = 3600, 20


class Resolution(NamedTuple):
    """Says for which kinds of row a day's times are so fine that equal rows are duplicates."""

    whole_minutes: bool  # rows that fall on a whole minute, as all do if times are rounded
    anonymous: bool  # rows with neither a user nor a request, which different people can cause


def resolution(parts: Sequence[Part]) -> Resolution:
    """Return whether a day's times are fine enough to call equal rows duplicates.

    `parts` are the day's. Its times count as finer than a unit, such as a second, if at least half
    of its rows are, both overall and in each file that has enough rows to judge.
    """

    def is_finer_than(unit: str) -> bool:
        file_shares = [
            part.finer[unit] / part.rows for part in parts if part.rows >= LEAST_JUDGED_ROWS
        ]
        day_share = sum(part.finer[unit] for part in parts) / sum(part.rows for part in parts)
        return min([day_share, *file_shares]) >= 0.5

    finer_units = sum(map(is_finer_than, UNITS))
    span_seconds = max(part.last for part in parts) - min(part.first for part in parts)
    ticks = max(span_seconds, LEAST_SPAN_SECONDS) * 1000 ** (finer_units - 1) if finer_units else 0
    return Resolution(
        finer_units > 0, TICKS_PER_ROW * sum(part.anonymous for part in parts) <= ticks
    )


def mark_by_content(rows: DataFrame, days: Mapping[date, Resolution]) -> DataFrame:
    """Mark duplicates by comparing whole rows, for a log with no `log.id`, and add `event_id`.

    `_is_repeat` is true for a row that equals an earlier one. `_is_duplicate` is true for a repeat
    whose time is too fine for it to be a second impression. An event's id does not depend on its
    label, so a corrected label restates the same event.

    `rows` come from `parse`, with hashes of the whole `_row`, of its `_context` (all but the label)
    and of its `_folders`. `_is_request_made_up` marks a list of items that names no request.
    """
    day, time = F.col("event_date"), F.unix_micros("event_time")
    fine_days = [d for d, day_resolution in days.items() if day_resolution.whole_minutes]
    sparse_days = [d for d, day_resolution in days.items() if day_resolution.anonymous]
    has_seconds = day.isin(fine_days) | (time % UNITS["minute"] != 0)
    can_tell = has_seconds & (~F.col("_is_anonymous") | day.isin(sparse_days))

    identity = F.xxhash64("event_date", "event_time", "user_id", F.lit(0), "item_id", "position")
    same_identity = Window.partitionBy("_identity").orderBy("_context", "_row", "_folders")
    rows = rows.withColumn("_identity", identity)
    rows = rows.withColumn(
        "_is_repeat", F.lag("_row").over(same_identity).eqNullSafe(F.col("_row"))
    )
    rows = rows.withColumn("_is_duplicate", F.col("_is_repeat") & can_tell.eqNullSafe(True))
    so_far = same_identity.rowsBetween(Window.unboundedPreceding, Window.currentRow)
    number = F.count_if(~F.col("_is_duplicate")).over(so_far)
    added = {"event_id": F.concat_ws("-", F.lpad(F.hex("_identity"), 16, "0"), number)}
    if REQUEST in rows.columns:
        # Equal lists that are both kept are two requests, though their hashes are the same.
        copy = F.row_number().over(same_identity) - F.rank().over(same_identity)
        suffix = F.when(F.col("_is_request_made_up") & (copy > 0), F.concat(F.lit("-"), copy))
        added[REQUEST] = F.concat(optional(rows, REQUEST), F.coalesce(suffix, F.lit("")))
    id_marks = dict.fromkeys(["_is_other_row", "_is_lost_click"], F.lit(False))
    return rows.withColumns(added | id_marks)


def mark_by_id(rows: DataFrame, redelivery_days: int) -> DataFrame:
    """Mark duplicates by `log.id`, and add that id as `event_id`.

    `_is_duplicate` is true for a row whose id was already seen on its day or in the
    `redelivery_days` before. Two more marks are signs that `log.id` does not identify a row:
    `_is_other_row`, for a duplicate with another user, item or position, and `_is_lost_click`, for
    a click that duplicates a non-click.
    """
    arrivals = Window.partitionBy("_id").orderBy(
        "event_date", "event_time", F.asc_nulls_last("_context"), "_row", "_folders"
    )
    days_since_last = F.datediff("event_date", F.lag("event_date").over(arrivals))
    is_duplicate = (days_since_last <= redelivery_days).eqNullSafe(True)
    impression_hash = F.xxhash64("user_id", F.lit(0), "item_id", "position")
    turns_to_click = (F.col("label") > F.lag("label").over(arrivals)).eqNullSafe(True)
    return rows.withColumns(
        {
            "event_id": F.col("_id"),
            "_is_repeat": is_duplicate,
            "_is_duplicate": is_duplicate,
            "_is_other_row": is_duplicate
            & (impression_hash != F.lag(impression_hash).over(arrivals)),
            "_is_lost_click": is_duplicate & turns_to_click,
        }
    )
