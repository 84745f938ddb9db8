"""The ingest stage."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config.sources import Log
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.ingest import limits
from pipelines.ingest.attribution import attribute
from pipelines.ingest.duplicates import Resolution, mark_by_content, mark_by_id, resolution
from pipelines.ingest.index import LogIndex, list_log
from pipelines.ingest.limits import MARKS, Counts
from pipelines.ingest.parsing import CLICKS, IMPRESSIONS, open_log, parse
from pipelines.ingest.parts import Part
from pipelines.ingest.position_bases import mixed_bases
from pipelines.ingest.retention import rotated_days, sources_of
from pipelines.ingest.undated import undated_parts
from pipelines.ledger import Ledger, Outcome
from pipelines.names import EVENT_COLUMNS, OPTIONAL_COLUMNS
from pipelines.scratch import staged
from pipelines.sources.listing import File
from pipelines.sources.reading import FILE, union
from pipelines.sources.table import naming_files
from pipelines.stage import Job, listed, span
from pipelines.tables import Warehouse, on_days, sql_text

__all__ = ["build", "marked_rows", "reject_undated", "undated_parts"]

REJECTED = pa.schema(
    {"event_date": pa.date32()} | dict.fromkeys(["log", "file", "reason", "raw"], pa.string())
)


def build(job: Job) -> dict[date, Outcome]:
    """Read the days' rows once, count what becomes of them, and write them if the limits hold."""
    index, log, warehouse = job.index, job.index.config.log, job.warehouse
    judged = [day for day in job.days if day not in log.exclude_days]
    for side in index.files:
        limits.refuse_bad_days([index.on(day, side) for day in judged], log.max_rejected_share)
    refuse_clicks_of_other_days(index)

    where = on_days(job.days)
    with naming_files():
        rows = read_days(job).where(where)
        theirs = [name for name in rows.columns if name[0] != "_" and name not in EVENT_COLUMNS]
        rows = staged(rows.select(*EVENT_COLUMNS, *theirs, *MARKS), job.scratch)
    counts = dict.fromkeys(job.days, Counts()) | limits.count_by_day(rows)
    refuse_lost_rows(index, counts)
    for day in judged:
        limits.refuse_duplicates(counts[day], log, f"on {day}")
        is_first = day - timedelta(1) not in index.days
        limits.refuse_unmatched(counts[day], log, f"on {day}", is_first)
    events = rows.where("NOT _is_click AND NOT _is_duplicate").drop(*MARKS)
    if log.position:
        columns = [name for name in theirs if name not in OPTIONAL_COLUMNS]
        for doubt in mixed_bases(events.where(on_days(judged)), columns):
            say(doubt, "warning")

    warehouse.replace("events", events, where)
    parts = [part for day in job.days for side in index.files for part in index.on(day, side)]
    write_rejected(warehouse, index, parts, where)
    outcomes = {day: outcome(index, day, counts[day]) for day in job.days}
    report(outcomes.values(), counts.values(), log)
    return outcomes


def read_days(job: Job) -> DataFrame:
    """Read the good rows of the job's days and of the days around them, and mark them."""
    index, log = job.index, job.index.config.log
    needed = [part for day in job.days for part in index.needed_for(day)]
    # A day's clicks may be for earlier days' impressions, and are not unmatched then.
    earlier = {other for day in job.days for other in span(day, -index.click_days, -1)}
    needed += [part for day in earlier for part in index.on(day)]
    good = {
        side: parsed(job.warehouse, index, side, files)
        .where(on_days({part.day for part in needed if part.day and part.side == side}))
        .where(F.col("_reason").isNull())
        for side in index.files
        if (files := index.holding(needed, side))
    }
    impressions = good[IMPRESSIONS]
    if log.id and (stored := stored_ids(job)) is not None:
        impressions = union([impressions, stored])
    days = {part.day for part in needed if part.day and part.side == IMPRESSIONS}
    resolutions = {day: resolution(index.on(day)) for day in days}
    return marked_rows(impressions, good.get(CLICKS), log, resolutions)


def marked_rows(
    impressions: DataFrame, clicks: DataFrame | None, log: Log, days: Mapping[date, Resolution]
) -> DataFrame:
    """The good rows of both logs with their `MARKS`, and the impressions' ids and labels."""
    if log.id:
        rows = mark_by_id(impressions, log.redelivery_days)
    else:
        rows = mark_by_content(impressions, days)
    if log.clicks:
        return attribute(rows, rows.limit(0) if clicks is None else clicks, log.clicks)
    return rows.withColumns(dict.fromkeys(["_is_click", "_is_matched"], F.lit(False)))


def stored_ids(job: Job) -> DataFrame | None:
    """The events that a redelivery could repeat, of days that the log no longer holds in full."""
    back = job.index.config.log.redelivery_days
    earlier = {other for day in job.days for other in span(day, -back, -1)} - set(job.days)
    if not (days := rotated_days(job.index, job.ledger.days("ingest"), earlier)):
        return None
    events = job.warehouse.read("events").where(on_days(days))
    return events.select(*EVENT_COLUMNS).withColumnRenamed("event_id", "_id")


def refuse_clicks_of_other_days(index: LogIndex) -> None:
    """Clicks on days with no impression are in no day's count, so they are judged as a whole."""
    clicks = index.config.log.clicks
    days = {day for side, day in index.parts if side == CLICKS and day}
    near = {other for day in index.days for other in span(day, -1, index.click_days)}
    if clicks and clicks.max_unmatched_share < 1 and days and not days & near:
        raise DibError(
            f"no click can match an impression: log.clicks covers {listed(days)}, and the log "
            f"{listed(index.days)}; check log.clicks.time and its time_format"
        )


def refuse_lost_rows(index: LogIndex, counts: Mapping[date, Counts]) -> None:
    """A file may grow after it was scanned, and the next run then builds its days again. But a day
    that has lost rows would be recorded as whole."""
    for day, own in counts.items():
        for side, read in ((IMPRESSIONS, own.rows), (CLICKS, own.clicks)):
            if read < sum(part.rows - part.bad for part in index.on(day, side)):
                files = index.holding(index.on(day, side), side)
                now = set(list_log(index.config)[side])
                changed = next((file for file in files if file not in now), files[0])
                raise DibError(f"{changed.url} lost rows of {day} while it was read; run again")


def outcome(index: LogIndex, day: date, counts: Counts) -> Outcome:
    bad, bad_clicks = (sum(p.bad for p in index.on(day, side)) for side in (IMPRESSIONS, CLICKS))
    of_rows = Outcome(
        rows_in=counts.rows + bad,
        rows_out=counts.rows - counts.duplicates,
        duplicates=counts.duplicates,
        rejected=bad,
        sources=sources_of(index, day),
    )
    if not index.config.log.clicks:
        return of_rows
    return of_rows._replace(
        clicks_in=counts.clicks + bad_clicks,
        clicks_rejected=bad_clicks,
        clicks_unmatched=counts.unmatched,
    )


def report(outcomes: Collection[Outcome], counts: Collection[Counts], log: Log) -> None:
    def total(name: str) -> int:
        return sum(getattr(outcome, name) for outcome in outcomes)

    rows, kept, duplicates, bad = map(total, ("rows_in", "rows_out", "duplicates", "rejected"))
    say(f"  {rows:,} rows = {kept:,} kept + {duplicates:,} duplicates + {bad:,} rejected")
    if log.clicks:
        rows, lost, bad = map(total, ("clicks_in", "clicks_unmatched", "clicks_rejected"))
        matched = rows - lost - bad
        say(f"  {rows:,} clicks = {matched:,} matched + {lost:,} unmatched + {bad:,} rejected")
    if log.time and (repeats := sum(own.repeats_kept for own in counts)):
        say(
            f"  {repeats:,} kept rows equal another, at times too coarse to call them duplicates; "
            "log.id would settle it"
        )


def parsed(warehouse: Warehouse, index: LogIndex, side: str, files: Sequence[File]) -> DataFrame:
    log = index.config.log
    tables = open_log(warehouse.spark, log, side, files)
    if not tables:
        raise DibError(f"{files[0].url} lost its rows while it was read; run again")
    return union([parse(table, log, side, index.run_date).rows for table in tables])


def write_rejected(
    warehouse: Warehouse, index: LogIndex, parts: Collection[Part], where: str
) -> None:
    frames = [warehouse.frame([], REJECTED)]
    for side in index.files:
        if files := index.holding([part for part in parts if part.example], side):
            rows = parsed(warehouse, index, side, files).where(F.col("_reason").isNotNull())
            found = rows.select("event_date", F.lit(side), FILE, "_reason", "_raw")
            frames.append(found.toDF(*REJECTED.names).where(where))
    warehouse.replace("rejected", union(frames), where)


def reject_undated(
    warehouse: Warehouse, ledger: Ledger, index: LogIndex, parts: Collection[Part]
) -> None:
    """Write the `undated_parts` to `rejected`, and count them in a row of `runs` with no day."""
    names = [sql_text(file.name) for files in index.scanned.values() for file in files]
    if parts or (names and warehouse.exists("rejected")):
        write_rejected(
            warehouse, index, parts, f"event_date IS NULL AND file IN ({', '.join(names)})"
        )
    bad, clicks = (sum(p.bad for p in parts if p.side == side) for side in (IMPRESSIONS, CLICKS))
    if bad or clicks:
        counted = Outcome(bad, 0, 0, bad)
        if index.config.log.clicks:
            counted = counted._replace(clicks_in=clicks, clicks_rejected=clicks, clicks_unmatched=0)
        ledger.succeed("ingest", {None: counted}, {}, {}, 0)
        say(f"{bad + clicks:,} rows have no readable time; see the table `rejected`")
