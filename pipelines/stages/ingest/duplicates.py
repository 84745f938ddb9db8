"""Telling a row that was delivered twice from a second impression, and giving events their ids."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.io.names import REQUEST, optional
from pipelines.stages.ingest.parts import UNITS, Part

TICKS_PER_ROW = 20  # anonymous rows must be this sparse for a repeat to be no coincidence
LEAST_SPAN_SECONDS, LEAST_JUDGED_ROWS = 3600, 20


class Resolution(NamedTuple):
    """For which of a day's rows the times are fine enough that equal rows are duplicates."""

    whole_minutes: bool  # rows that fall on a whole minute, as all do if times are rounded
    anonymous: bool  # rows with neither a user nor a request, which different people can cause


def resolution(parts: Sequence[Part]) -> Resolution:
    """Judge a day's times by what most of its rows have, in each of its files."""

    def is_finer_than(unit: str) -> bool:
        files = [part.finer[unit] / part.rows for part in parts if part.rows >= LEAST_JUDGED_ROWS]
        whole = sum(part.finer[unit] for part in parts) / sum(part.rows for part in parts)
        return min([whole, *files]) >= 0.5

    finest = sum(map(is_finer_than, UNITS))
    span = max(part.last for part in parts) - min(part.first for part in parts)
    ticks = max(span, LEAST_SPAN_SECONDS) * 1000 ** (finest - 1) if finest else 0
    return Resolution(finest > 0, TICKS_PER_ROW * sum(part.anonymous for part in parts) <= ticks)


def mark_by_content(rows: DataFrame, days: Mapping[date, Resolution]) -> DataFrame:
    """Add `event_id`, `_is_repeat` for a row equal to an earlier one, and `_is_duplicate` for a
    repeat whose time is fine enough to tell.

    An event's id does not depend on its label, so a corrected label restates the same event.
    """
    day, time = F.col("event_date"), F.unix_micros("event_time")
    fine_days = [d for d, fine in days.items() if fine.whole_minutes]
    sparse_days = [d for d, fine in days.items() if fine.anonymous]
    has_seconds = day.isin(fine_days) | (time % UNITS["minute"] != 0)
    can_tell = has_seconds & (~F.col("_is_anonymous") | day.isin(sparse_days))

    identity = F.xxhash64("event_date", "event_time", "user_id", F.lit(0), "item_id", "position")
    alike = Window.partitionBy("_identity").orderBy("_context", "_row", "_folders")
    rows = rows.withColumn("_identity", identity)
    rows = rows.withColumn("_is_repeat", F.lag("_row").over(alike).eqNullSafe(F.col("_row")))
    rows = rows.withColumn("_is_duplicate", F.col("_is_repeat") & can_tell.eqNullSafe(True))
    so_far = alike.rowsBetween(Window.unboundedPreceding, Window.currentRow)
    number = F.count_if(~F.col("_is_duplicate")).over(so_far)
    added = {"event_id": F.concat_ws("-", F.lpad(F.hex("_identity"), 16, "0"), number)}
    if REQUEST in rows.columns:
        # Equal lists that are both kept are two requests, though their hashes are the same.
        copy = F.row_number().over(alike) - F.rank().over(alike)
        suffix = F.when(F.col("_is_request_made_up") & (copy > 0), F.concat(F.lit("-"), copy))
        added[REQUEST] = F.concat(optional(rows, REQUEST), F.coalesce(suffix, F.lit("")))
    no_ids = dict.fromkeys(["_is_other_row", "_is_lost_click"], F.lit(False))
    return rows.withColumns(added | no_ids)


def mark_by_id(rows: DataFrame, redelivery_days: int) -> DataFrame:
    """Add `event_id`, and `_is_duplicate` for a row whose id was also seen on its day or in the
    `redelivery_days` before.

    Two marks show that `log.id` is no row's id: `_is_other_row`, for a duplicate with another
    user, item or position, and `_is_lost_click`, for a click that duplicates a non-click.
    """
    arrivals = Window.partitionBy("_id").orderBy(
        "event_date", "event_time", F.asc_nulls_last("_context"), "_row", "_folders"
    )
    since_last = F.datediff("event_date", F.lag("event_date").over(arrivals))
    is_duplicate = (since_last <= redelivery_days).eqNullSafe(True)
    shown = F.xxhash64("user_id", F.lit(0), "item_id", "position")
    turns_to_click = (F.col("label") > F.lag("label").over(arrivals)).eqNullSafe(True)
    return rows.withColumns(
        {
            "event_id": F.col("_id"),
            "_is_repeat": is_duplicate,
            "_is_duplicate": is_duplicate,
            "_is_other_row": is_duplicate & (shown != F.lag(shown).over(arrivals)),
            "_is_lost_click": is_duplicate & turns_to_click,
        }
    )
