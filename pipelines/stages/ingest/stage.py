"""The ingest stage: read the log's rows, drop bad ones and duplicates, and label the rest.

In this package a `side` says which log is meant: `IMPRESSIONS`, or the optional log of `CLICKS`.
"""

from collections.abc import Collection, Mapping
from datetime import date, timedelta

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import Row
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.forgotten import IS_FORGOTTEN, forgotten_in
from pipelines.io.frames import materialize, on_days, union
from pipelines.io.names import EVENT_COLUMNS, OPTIONAL_COLUMNS
from pipelines.io.sources.table import explain_read_errors
from pipelines.runtime.console import say
from pipelines.runtime.days import listed, span
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest import limits
from pipelines.stages.ingest.attribution import attribute
from pipelines.stages.ingest.duplicates import Resolution, mark_by_content, mark_by_id, resolution
from pipelines.stages.ingest.index import EVENTS_VERSION, LogIndex, list_log, reading_settings
from pipelines.stages.ingest.limits import MARKS, Counts
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS
from pipelines.stages.ingest.position_bases import check_position_bases
from pipelines.stages.ingest.rejected import rejected_rows
from pipelines.stages.ingest.retention import rotated_days, sources_of
from pipelines.stages.ingest.settings import Log


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Return the days' `events` and `rejected` rows, and each day's counts for the table `runs`.

    The good rows are materialized once, and counted. The build is refused if a day has too many bad
    rows, duplicates or unmatched clicks, unless that day is in `log.exclude_days`.
    """
    index: LogIndex = inputs.source
    log, days, spark = index.config.log, list(inputs.days), workspace.spark
    checked_days = [day for day in days if day not in log.exclude_days]
    for side in index.files:
        limits.refuse_bad_days(
            [index.on(day, side) for day in checked_days], log.max_rejected_share
        )
    refuse_clicks_of_other_days(index)

    on_target_days = on_days(days)
    with explain_read_errors():
        rows = read_days(spark, index, days, stored_ids(inputs)).where(on_target_days)
        log_columns = [
            name for name in rows.columns if name[0] != "_" and name not in EVENT_COLUMNS
        ]
        rows = rows.select(*EVENT_COLUMNS, *log_columns, *MARKS)
        rows = materialize(with_forgotten_blanked(rows, config.warehouse), workspace.scratch)
    counts = dict.fromkeys(days, Counts()) | limits.count_by_day(rows)
    refuse_lost_rows(index, counts)
    for day in checked_days:
        limits.refuse_duplicates(counts[day], log, f"on {day}")
        is_first = day - timedelta(1) not in index.days
        limits.refuse_unmatched(counts[day], log, f"on {day}", is_first)
    events = rows.where(f"NOT (_is_click OR _is_duplicate OR {IS_FORGOTTEN})")
    events = events.drop(*MARKS, IS_FORGOTTEN)
    if log.position:
        columns = [name for name in log_columns if name not in OPTIONAL_COLUMNS]
        for warning in check_position_bases(events.where(on_days(checked_days)), columns):
            say(warning, "warning")

    parts = [part for day in days for side in index.files for part in index.on(day, side)]
    outcomes = {day: outcome(index, day, counts[day]) for day in days}
    report(outcomes.values(), counts.values(), log)
    rejected = rejected_rows(spark, index, parts).where(on_target_days)
    return Output({"events": events, "rejected": rejected}, outcomes)


def with_forgotten_blanked(rows: DataFrame, warehouse: str) -> DataFrame:
    """Mark the rows of forgotten users, and leave of them only what the day's counts need."""
    if not (forgotten := forgotten_in(warehouse)):
        return rows.withColumn(IS_FORGOTTEN, F.lit(False))
    personal = [name for name in rows.columns if name not in ("event_date", "label", *MARKS)]
    blanked = {name: F.when(~F.col(IS_FORGOTTEN), F.col(name)) for name in personal}
    return forgotten.marked(rows, F.col("user_id")).withColumns(blanked)


def read_days(
    spark: SparkSession, index: LogIndex, days: Collection[date], stored: DataFrame | None
) -> DataFrame:
    """Read the good rows of these days and of the days around them, and add the `MARKS`.

    `stored` has earlier events that a row may repeat, and that the log no longer holds.
    """
    log = index.config.log
    needed_parts = [part for day in days for part in index.parts_needed_for(day)]
    # A day's clicks may be for earlier days' impressions, and would look unmatched without those.
    earlier_days = {other for day in days for other in span(day, -index.click_days, -1)}
    needed_parts += [part for day in earlier_days for part in index.on(day)]
    good_rows = {
        side: index.parsed(spark, side, files)
        .where(on_days({part.day for part in needed_parts if part.day and part.side == side}))
        .where(F.col("_reason").isNull())
        for side in index.files
        if (files := index.files_holding(needed_parts, side))
    }
    impressions = good_rows[IMPRESSIONS]
    if stored is not None:
        impressions = union([impressions, stored])
    impression_days = {part.day for part in needed_parts if part.day and part.side == IMPRESSIONS}
    resolutions = {day: resolution(index.on(day)) for day in impression_days}
    return marked_rows(impressions, good_rows.get(CLICKS), log, resolutions)


def marked_rows(
    impressions: DataFrame, clicks: DataFrame | None, log: Log, days: Mapping[date, Resolution]
) -> DataFrame:
    """Return the good rows of both logs with their `MARKS`, which flag duplicates and clicks.

    Impressions also get their `event_id`, and their label if there is a click log. `days` says how
    fine each day's times are, which matters only where there is no `log.id`.
    """
    if log.id:
        rows = mark_by_id(impressions, log.redelivery_days)
    else:
        rows = mark_by_content(impressions, days)
    if log.clicks:
        return attribute(rows, rows.limit(0) if clicks is None else clicks, log.clicks)
    return rows.withColumns(dict.fromkeys(["_is_click", "_is_matched"], F.lit(False)))


def stored_ids(inputs: Inputs) -> DataFrame | None:
    """Return the stored events that a redelivered row could repeat, with their id as `_id`.

    Only days that were rotated out of the log are taken, since the others are read from the log
    itself. Return None if there are no such days, or no `log.id`.
    """
    log, days = inputs.source.config.log, set(inputs.days)
    earlier_days = {other for day in days for other in span(day, -log.redelivery_days, -1)} - days
    if not (
        log.id and (rotated := rotated_days(inputs.source, inputs.records["ingest"], earlier_days))
    ):
        return None
    events = inputs.table("events").where(on_days(rotated))
    return events.select(*EVENT_COLUMNS).withColumnRenamed("event_id", "_id")


def refuse_clicks_of_other_days(index: LogIndex) -> None:
    """Refuse a click log none of whose days is near a day that has impressions.

    Clicks on a day with no impressions are in no day's counts, so the daily limit would miss this.
    """
    clicks = index.config.log.clicks
    days = {day for side, day in index.parts if side == CLICKS and day}
    matchable_days = {other for day in index.days for other in span(day, -1, index.click_days)}
    if clicks and clicks.max_unmatched_share < 1 and days and not days & matchable_days:
        raise DibError(
            f"no click can match an impression: log.clicks covers {listed(days)}, and the log "
            f"{listed(index.days)}; check log.clicks.time and its time_format"
        )


def refuse_lost_rows(index: LogIndex, counts: Mapping[date, Counts]) -> None:
    """Refuse to go on if a day has fewer good rows now than when its files were scanned.

    A file that grows after the scan is harmless, since the next run builds its days again. But a
    day that has lost rows would be recorded as complete.
    """
    for day, day_counts in counts.items():
        for side, rows_read in ((IMPRESSIONS, day_counts.rows), (CLICKS, day_counts.clicks)):
            if rows_read < sum(part.rows - part.bad for part in index.on(day, side)):
                files = index.files_holding(index.on(day, side), side)
                current_files = set(list_log(index.config)[side])
                changed = next((file for file in files if file not in current_files), files[0])
                raise DibError(f"{changed.url} lost rows of {day} while it was read; run again")


def outcome(index: LogIndex, day: date, counts: Counts) -> Row:
    """Return a day's row counts and source files, as the table `runs` records them."""
    bad, bad_clicks = (sum(p.bad for p in index.on(day, side)) for side in (IMPRESSIONS, CLICKS))
    row_counts = {
        "rows_in": counts.rows + bad,
        "rows_out": counts.rows - counts.duplicates - counts.forgotten,
        "duplicates": counts.duplicates,
        "rejected": bad,
        "sources": sources_of(index, day)._asdict(),
    }
    click_counts = {
        "clicks_in": counts.clicks + bad_clicks,
        "clicks_rejected": bad_clicks,
        "clicks_unmatched": counts.unmatched,
    }
    return row_counts | (click_counts if index.config.log.clicks else {})


def report(outcomes: Collection[Row], counts: Collection[Counts], log: Log) -> None:
    """Print how many rows were kept, duplicated or rejected, and how many clicks matched."""

    def total(name: str) -> int:
        return sum(outcome[name] for outcome in outcomes)

    rows, kept, duplicates, bad = map(total, ("rows_in", "rows_out", "duplicates", "rejected"))
    erased = sum(day_counts.forgotten for day_counts in counts)
    others = f" + {erased:,} of forgotten users" * bool(erased)
    say(f"  {rows:,} rows = {kept:,} kept + {duplicates:,} duplicates + {bad:,} rejected{others}")
    if log.clicks:
        rows, lost, bad = map(total, ("clicks_in", "clicks_unmatched", "clicks_rejected"))
        matched = rows - lost - bad
        say(f"  {rows:,} clicks = {matched:,} matched + {lost:,} unmatched + {bad:,} rejected")
    if log.time and (repeats := sum(day_counts.repeats_kept for day_counts in counts)):
        say(
            f"  {repeats:,} kept rows equal another, at times too coarse to call them duplicates; "
            "log.id would settle it"
        )


STAGE = Stage(
    "ingest",
    version=EVENTS_VERSION,
    writes=("events", "rejected"),
    reads=lambda config: {},
    build=build,
    depends_on=lambda config, dimension_hashes: reading_settings(config, None),
    settings_name="the `log` settings or the time zone",
    follows_events=True,
)
