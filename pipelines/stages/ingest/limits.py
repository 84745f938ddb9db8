"""Count a day's bad rows, duplicates and unmatched clicks, and refuse a day with too many."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.forgotten import IS_FORGOTTEN
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest.parsing import click_keys
from pipelines.stages.ingest.parts import Part
from pipelines.stages.ingest.settings import Log

FEW = 5  # this many duplicates or unmatched clicks are always allowed, whatever their share
FEW_BAD_CLICKS = 2
# A log's first day may have this share of unmatched clicks: their impressions came before it began.
FIRST_DAY_UNMATCHED = 0.5
# These are the flags that `duplicates.py` and `attribution.py` add to each good row.
MARKS = (
    "_is_click",
    "_is_matched",
    "_is_repeat",
    "_is_duplicate",
    "_is_other_row",
    "_is_lost_click",
)


class Counts(NamedTuple):
    """Counts of what became of a day's good rows."""

    rows: int = 0
    duplicates: int = 0
    repeats_kept: int = 0  # equal rows whose times are too coarse to call them duplicates
    other_rows: int = 0  # duplicates by `log.id` that have another user, item or position
    lost_clicks: int = 0  # clicks that `log.id` makes duplicates of a non-click
    labelled: int = 0  # kept rows that are clicks
    clicks: int = 0  # good rows of the click log
    unmatched: int = 0  # those clicks that match no impression
    forgotten: int = 0  # rows of forgotten users, other than duplicates


def count_by_day(rows: DataFrame) -> dict[date, Counts]:
    """Return each day's `Counts`, in one pass over rows that have the `MARKS`."""
    is_click, is_duplicate = F.col("_is_click"), F.col("_is_duplicate")
    is_forgotten = F.col(IS_FORGOTTEN) if IS_FORGOTTEN in rows.columns else F.lit(False)
    conditions = {
        "rows": ~is_click,
        "duplicates": is_duplicate,
        "repeats_kept": F.col("_is_repeat") & ~is_duplicate,
        "other_rows": F.col("_is_other_row"),
        "lost_clicks": F.col("_is_lost_click"),
        "labelled": ~is_click & ~is_duplicate & (F.col("label") == 1),
        "clicks": is_click,
        "unmatched": is_click & ~F.col("_is_matched"),
        "forgotten": is_forgotten & ~is_duplicate,
    }
    counts = rows.groupBy("event_date").agg(*(F.count_if(conditions[n]) for n in Counts._fields))
    return {day: Counts(*numbers) for day, *numbers in counts.collect()}


def refuse_duplicates(counts: Counts, log: Log, where: str) -> None:
    """Refuse too many duplicates, or signs that `log.id` does not identify a row.

    `where` names the rows in the message, such as "on 2026-03-02".
    """
    out_of = f"of {counts.rows:,} rows {where}"
    if counts.other_rows > max(FEW, log.max_rejected_share * counts.rows):
        raise DibError(
            f"{counts.other_rows:,} {out_of} repeat a log.id ({log.id}) with another user, item or "
            "position, so it does not identify a row; if rows shown together share it, make it "
            "log.request"
        )
    clicks = counts.lost_clicks + counts.labelled
    if counts.lost_clicks > max(FEW, log.max_rejected_share * clicks):
        raise DibError(
            f"{counts.lost_clicks:,} of {clicks:,} clicks {where} repeat the log.id ({log.id}) of "
            "a non-click, and would be dropped; if views and clicks are separate rows, choose the "
            "views with log.where, and the clicks with log.clicks.where"
        )
    if counts.duplicates > max(FEW, log.max_duplicate_share * counts.rows):
        cause = f"check log.id ({log.id})" if log.id else "if they are not, set log.id"
        raise DibError(
            f"{counts.duplicates:,} {out_of} are duplicates, more than log.max_duplicate_share "
            f"({log.max_duplicate_share:g}) allows; {cause}"
        )


def refuse_unmatched(counts: Counts, log: Log, where: str, is_first_day: bool = False) -> None:
    """Refuse too many clicks that match no impression. `where` names them in the message."""
    if not log.clicks:
        return
    limit = log.clicks.max_unmatched_share
    if counts.unmatched > max(FEW, max(limit, FIRST_DAY_UNMATCHED * is_first_day) * counts.clicks):
        raise DibError(
            f"{counts.unmatched:,} of {counts.clicks:,} clicks {where} match no impression, more "
            f"than log.clicks.max_unmatched_share ({limit:g}) allows; check that log.clicks.key "
            f"({', '.join(click_keys(log).values())}) is spelled alike in both logs, letter case "
            "included, that their times are in one zone, and log.clicks.window_hours"
        )


def refuse_bad_days(days: Sequence[Sequence[Part]], limit: float) -> None:
    """Refuse a day on which more than the share `limit` of the rows, or of the clicks, is bad.

    `days` has the parts of each day. `allowance` and `refuse_bad_clicks` give the exact limits.
    """
    sizes = [sum(part.rows for part in parts) for parts in days]
    for parts, rows in zip(days, sizes, strict=True):
        if sum(part.bad for part in parts) > allowance(rows, sum(sizes) / len(sizes), limit):
            raise too_many_bad_rows_error(parts, rows, f"on {parts[0].day}", limit)
        if parts:
            refuse_bad_clicks(parts, f"on {parts[0].day}", limit)


def allowance(rows: int, usual: float, limit: float) -> float:
    """Return how many of `rows` may be bad, which is normally the share `limit` of them.

    With at most a tenth of a day's `usual` rows, they may be just a few strays, so they get the
    allowance of a usual day.
    """
    return limit * (rows if 10 * rows > usual else usual)


def refuse_bad_clicks(parts: Sequence[Part], where: str, limit: float) -> None:
    """Refuse if the share of clicks that are bad rows is over `limit` and thrice that of all rows.

    Clicks are few, so a fault that only they have could take most of them while the share of bad
    rows stays within the limit.
    """
    lost = sum(part.bad_clicks for part in parts)
    clicks = lost + sum(part.clicks for part in parts)
    bad_share = sum(part.bad for part in parts) / sum(part.rows for part in parts)
    if lost > max(FEW_BAD_CLICKS, max(limit, 3 * bad_share) * clicks):
        worst = max(parts, key=lambda part: part.bad_clicks)
        raise DibError(
            f"{lost:,} of {clicks:,} rows {where} that log.label does not rule out as clicks are "
            f"bad, more than log.max_rejected_share ({limit:g}) allows. For example, in "
            f"{worst.file}, {worst.click_example}"
        )


def too_many_bad_rows_error(parts: Sequence[Part], rows: int, where: str, limit: float) -> DibError:
    """Return the error for too many bad rows, with an example from the file that has the most."""
    worst = max(parts, key=lambda part: part.bad)
    return DibError(
        f"{sum(part.bad for part in parts):,} of {rows:,} rows {where} are bad, more than "
        f"log.max_rejected_share ({limit:g}) allows. For example, in {worst.file}, {worst.example}"
    )
