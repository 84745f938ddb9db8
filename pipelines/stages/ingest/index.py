"""Index the days in each log file, so that a run reads only new files and the days that it needs.

The index is a cache, in one JSON file. Losing it costs one pass over the log.
A `side` says which log a file belongs to: `IMPRESSIONS` or `CLICKS`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.forgotten import forgotten_in
from pipelines.io.frames import union
from pipelines.io.names import stored
from pipelines.io.scratch import CACHE
from pipelines.io.sources.file import File
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import require_text
from pipelines.io.sources.table import DATA_FILE, FILE, explain_read_errors
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.duplicates import resolution
from pipelines.stages.ingest.entries import VERSION, Entry, blank_examples, carried_over
from pipelines.stages.ingest.item_lists import FIRST_POSITION
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS, open_log, parse, source_of
from pipelines.stages.ingest.parts import Part, merged_by_day, summary

EVENTS_VERSION = 1  # the stage's version. From 2 on, it is part of each day's fingerprint


class Cache(BaseModel):
    entries: dict[str, Entry] = {}


def entry_key(side: str, file: str) -> str:
    return f"{side}:{file}"


@dataclass
class LogIndex:
    """The log's files as they are now, with a summary of each day's rows in each file."""

    config: Config
    run_date: date
    files: dict[str, list[File]]  # by side
    entries: dict[str, Entry]  # by side and file
    scanned: dict[str, list[File]]  # the files that were new or changed
    replaced: dict[str, Entry] = field(default_factory=dict)  # old entries of the changed files
    # For each side and each scanned data file, including those inside a table, this holds the
    # part for the file's undated rows, and the file's total number of rows.
    undated_by_data_file: dict[str, dict[str, tuple[Part, int]]] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[tuple[str, date | None], list[Part]]:
        """Return the parts of all files, by side and day."""
        parts = defaultdict(list)
        for entry in self.entries.values():
            for part in entry.parts:
                parts[part.side, part.day].append(part)
        return dict(parts)

    @cached_property
    def file_names(self) -> set[str]:
        return {file.name for files in self.files.values() for file in files}

    @cached_property
    def days(self) -> set[date]:
        """Return the days on which the log has impressions."""
        return {day for side, day in self.parts if side == IMPRESSIONS and day}

    @cached_property
    def first_day(self) -> date:
        return min(self.days)

    @property
    def columns(self) -> set[str]:
        """Return the columns that any file of impressions has, by their names in `events`."""
        entries = (self.entry(IMPRESSIONS, file.name) for file in self.files[IMPRESSIONS])
        return {name for entry in entries for name in entry.columns}

    @property
    def implied_position(self) -> str | None:
        """Return the default `log.position` of a log of item lists, or None for any other log.

        The order of a list gives positions, whether or not the config names a column for them.
        """
        return FIRST_POSITION if any(entry.has_lists for entry in self.entries.values()) else None

    @property
    def click_days(self) -> int:
        """Return how many days after its impression a click may be dated, or 0 with no click log.

        It allows for a day of 23 hours, as when the clocks go forward.
        """
        clicks = self.config.log.clicks
        hours = clicks.window_hours + clicks.clock_error_seconds / 3600 if clicks else 0
        return math.ceil(hours / 23)

    def entry(self, side: str, file: str) -> Entry:
        return self.entries[entry_key(side, file)]

    def on(self, day: date | None, side: str = IMPRESSIONS) -> list[Part]:
        """Return one log's parts on `day`, one for each file. None asks for the undated rows."""
        return self.parts.get((side, day), [])

    def parts_needed_for(self, day: date) -> list[Part]:
        """Return the parts that decide the day's events.

        These are the day's own parts, and those of days close enough to hold an earlier delivery of
        a row, a click, or another impression that takes the click.
        """
        log = self.config.log
        clock_error_days = 1 if log.clicks and log.clicks.clock_error_seconds else 0
        days_back = max(log.redelivery_days if log.id else 0, clock_error_days)
        return [
            part
            for side, first in ((IMPRESSIONS, -days_back), (CLICKS, -clock_error_days))
            for offset in range(first, self.click_days + 1)
            for part in self.on(day + timedelta(offset), side)
        ]

    def content(self, day: date) -> dict[str, int]:
        """Return hashes of the rows that decide the day's events, one for each log and day."""
        content: dict[str, int] = defaultdict(int)
        for part in self.parts_needed_for(day):
            content[f"{part.side} {part.day}"] += part.content
        day_parts = self.on(day)
        if (
            not self.config.log.id
            and any(part.timed for part in day_parts)
            and not all(resolution(day_parts))
        ):
            content[f"coarse {day}"] = 1  # the same rows give other events if equal ones are kept
        return dict(content)

    def fingerprint(self, content: Mapping[str, int]) -> str:
        """Return the fingerprint of a day's events, from its `content` and the reading settings."""
        version = [EVENTS_VERSION] * (EVENTS_VERSION > 1)
        return fingerprint(reading_settings(self.config, self.run_date), content, *version)

    def parsed(self, spark: SparkSession, side: str, files: Sequence[File]) -> DataFrame:
        """Read and parse the files' rows, both good and bad."""
        if not (tables := open_log(spark, self.config.log, side, files)):
            raise DibError(f"{files[0].url} lost its rows while it was read; run again")
        return union([parse(table, self.config.log, side, self.run_date).rows for table in tables])

    def files_holding(self, parts: Collection[Part], side: str) -> list[File]:
        """Return the files of one log that hold any of these parts.

        A table is limited to the data files that have rows of the parts' days.
        """
        names = {part.file for part in parts if part.side == side}
        days = {part.day for part in parts if part.side == side}

        def narrowed(file: File) -> File:
            data_files = self.entry(side, file.name).data_files
            holding = (n for n, held in data_files.items() if any(p.day in days for p in held))
            return replace(file, data_files=frozenset(holding)) if data_files else file

        return [narrowed(file) for file in self.files[side] if file.name in names]

    def save(self) -> None:
        """Write the cache, if any file was scanned."""
        if any(self.scanned.values()):
            content = Cache(entries=self.entries).model_dump_json().encode()
            storage.write(cache_location(self.config, self.run_date), content)


def reading_settings(config: Config, run_date: date | None) -> str:
    """Return a fingerprint of the settings that decide what a row of the log means.

    Paths, names, limits and excluded days do not count. `run_date` counts only for a log with no
    time.
    """
    limits = ["max_rejected_share", "max_duplicate_share", "exclude_days"]
    ignored = dict.fromkeys(["path", "table", *limits], True) | {
        "clicks": {"path", "table", "max_unmatched_share"}
    }
    log = config.log.model_dump(exclude=ignored, exclude_defaults=True)  # type: ignore[arg-type]
    return fingerprint(log, config.timezone, None if config.log.time else run_date)


def cache_location(config: Config, run_date: date) -> str:
    return f"{config.warehouse}/{CACHE}/{reading_settings(config, run_date)}.json"


def list_log(config: Config) -> dict[str, list[File]]:
    """List the files of the log, and of the click log if there is one, by side."""
    config_keys = {IMPRESSIONS: "log"} | ({CLICKS: "log.clicks"} if config.log.clicks else {})
    return {side: list_files(source_of(config.log, side), key) for side, key in config_keys.items()}


def index_log(
    get_spark: Callable[[], SparkSession],
    config: Config,
    run_date: date,
    files: dict[str, list[File]],
    has_rejected_table: bool,
) -> LogIndex:
    """Return the index of `files`, scanning those that are new or changed.

    Nothing is written, and Spark is asked for only if there is something to scan.
    """
    location = cache_location(config, run_date)
    # A file's undated rows go to `rejected` only when it is scanned. If that table is missing, the
    # cache is therefore ignored, and every file is scanned again.
    is_usable = storage.exists(location) and has_rejected_table
    cache = Cache.model_validate_json(storage.read(location) if is_usable else "{}")
    index = LogIndex(config, run_date, files, {}, {side: [] for side in files})
    for side, side_files in files.items():
        for file in side_files:
            entry = cache.entries.get(entry_key(side, file.name))
            if entry is None or (entry.stamp, entry.version) != (file.stamp, VERSION):
                if entry:
                    index.replaced[entry_key(side, file.name)] = entry
                # A log with no time is split by comparing all its rows, so it is read whole.
                if file.has_data_files and config.log.time:
                    entry, file = carried_over(
                        get_spark(), source_of(config.log, side), file, entry
                    )
                else:
                    entry = Entry(stamp=file.stamp, version=VERSION)
                index.scanned[side].append(file)
            index.entries[entry_key(side, file.name)] = entry
        if index.scanned[side]:
            with explain_read_errors():
                scan(get_spark(), index, side, index.scanned[side])
    if any(index.scanned.values()) and (forgotten := forgotten_in(config.warehouse)):
        blank_examples(get_spark(), index.entries.values(), forgotten)
    check_absent_roles(index)
    return index


def check_absent_roles(index: LogIndex) -> None:
    """Refuse an optional role whose column no file has, and report one that a new file lacks.

    Some files may lack it, since the column may have been added to the log later.
    """
    entries = {f: index.entry(IMPRESSIONS, f.name) for f in index.files[IMPRESSIONS]}
    nonempty_entries = [entry for entry in entries.values() if entry.columns]
    newly_absent = {r: m for f in index.scanned[IMPRESSIONS] for r, m in entries[f].absent.items()}
    for role, message in {
        r: m for entry in nonempty_entries for r, m in entry.absent.items()
    }.items():
        if all(role in entry.absent for entry in nonempty_entries):
            raise DibError(message)
        if role in newly_absent:
            say(f"{newly_absent[role].partition(';')[0]}; its rows have no {role}")


def scan(spark: SparkSession, index: LogIndex, side: str, files: Sequence[File]) -> None:
    """Fill in the index's entries for these files, in one pass over their rows."""
    log = index.config.log
    by_file: dict[str, list[Part]] = defaultdict(list)
    by_data_file: dict[str, list[Part]] = defaultdict(list)
    garbled_files = set()
    for table in open_log(spark, log, side, files):
        rows, absent, has_lists = parse(table, log, side, index.run_date)
        for file in table.files:
            entry = index.entry(side, file.name)
            entry.columns, entry.absent = list(map(stored, table.text)), absent
            entry.has_lists |= has_lists
        groups = rows.groupBy(
            F.col(FILE).alias("file"), F.col("event_date").alias("day"), DATA_FILE
        )
        for row in groups.agg(*summary(), F.bool_or("_is_garbled").alias("garbled")).collect():
            part = Part(side=side, **row.asDict())
            by_file[part.file].append(part)
            by_data_file[row[DATA_FILE]].append(part)
            if row.garbled:
                garbled_files.add(part.file)
    if stray := by_data_file.keys() - {n for f in files for n in f.data_files or by_data_file}:
        raise DibError(f"{min(stray)} was read, but is not among its table's files")
    # Valid text may hold the replacement character too, so only decoding such a file can tell.
    require_text(
        spark, source_of(log, side), [file for file in files if file.name in garbled_files]
    )
    for file in files:
        entry = index.entry(side, file.name)
        if file.data_files is not None:
            entry.data_files |= {name: by_data_file[name] for name in file.data_files}
        held = entry.data_files.values() or [by_file[file.name]]
        entry.parts = merged_by_day(part for parts in held for part in parts)
    index.undated_by_data_file[side] = {
        name: (part, sum(other.rows for other in parts))
        for name, parts in by_data_file.items()
        for part in parts
        if part.day is None
    }
