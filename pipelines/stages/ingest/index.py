"""Which days each log file holds, so that a run reads only new files and the days that it needs.

The index is a cache, in one JSON file. Losing it costs one pass over the log.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

from pydantic import BaseModel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import union
from pipelines.io.names import stored
from pipelines.io.sources.listing import File, list_files
from pipelines.io.sources.reading import require_text
from pipelines.io.sources.table import DATA_FILE, FILE, naming_files
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.duplicates import resolution
from pipelines.stages.ingest.item_lists import FIRST_POSITION
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS, open_log, parse, source_of
from pipelines.stages.ingest.parts import Part, merged, summary

EVENTS_VERSION = 1  # the stage's version. From 2 on, it is part of each day's fingerprint
VERSION = 2  # raised when a scan learns more, so that known files are scanned again


class Entry(BaseModel):
    stamp: str
    version: int = 1
    has_lists: bool = False  # of items, in place of a row for each
    columns: list[str] = []
    absent: dict[str, str] = {}  # the optional roles that it lacks, each with a message
    parts: list[Part] = []


class Cache(BaseModel):
    entries: dict[str, Entry] = {}


def entry_key(side: str, file: str) -> str:
    return f"{side}:{file}"


@dataclass
class LogIndex:
    config: Config
    run_date: date
    files: dict[str, list[File]]  # by side
    entries: dict[str, Entry]  # by side and file
    scanned: dict[str, list[File]]  # the files that were new or changed
    replaced: dict[str, Entry] = field(default_factory=dict)  # what was known of the changed ones
    # By side and scanned file, a Delta table's too: its undated rows, and how many it has in all.
    undated_by_data_file: dict[str, dict[str, tuple[Part, int]]] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[tuple[str, date | None], list[Part]]:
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
        return {day for side, day in self.parts if side == IMPRESSIONS and day}

    @cached_property
    def first_day(self) -> date:
        return min(self.days)

    @property
    def columns(self) -> set[str]:
        entries = (self.entry(IMPRESSIONS, file.name) for file in self.files[IMPRESSIONS])
        return {name for entry in entries for name in entry.columns}

    @property
    def implied_position(self) -> str | None:
        """A log of lists has positions, whether or not the config names a column for them."""
        return FIRST_POSITION if any(entry.has_lists for entry in self.entries.values()) else None

    @property
    def click_days(self) -> int:
        """How many days after its impression a click may be dated. A day may have 23 hours."""
        clicks = self.config.log.clicks
        hours = clicks.window_hours + clicks.clock_error_seconds / 3600 if clicks else 0
        return math.ceil(hours / 23)

    def entry(self, side: str, file: str) -> Entry:
        return self.entries[entry_key(side, file)]

    def on(self, day: date | None, side: str = IMPRESSIONS) -> list[Part]:
        return self.parts.get((side, day), [])

    def needed_for(self, day: date) -> list[Part]:
        """The parts that decide the day's events: its own, and those of days close enough to hold
        an earlier delivery of a row, a click, or another impression that takes the click."""
        log = self.config.log
        early = 1 if log.clicks and log.clicks.clock_error_seconds else 0
        back = max(log.redelivery_days if log.id else 0, early)
        return [
            part
            for side, first in ((IMPRESSIONS, -back), (CLICKS, -early))
            for offset in range(first, self.click_days + 1)
            for part in self.on(day + timedelta(offset), side)
        ]

    def content(self, day: date) -> dict[str, int]:
        """A hash of the rows that decide the day's events, by log and day."""
        content: dict[str, int] = defaultdict(int)
        for part in self.needed_for(day):
            content[f"{part.side} {part.day}"] += part.content
        own = self.on(day)
        if not self.config.log.id and any(part.timed for part in own) and not all(resolution(own)):
            content[f"coarse {day}"] = 1  # the same rows give other events if equal ones are kept
        return dict(content)

    def fingerprint(self, content: Mapping[str, int]) -> str:
        version = [EVENTS_VERSION] * (EVENTS_VERSION > 1)
        return fingerprint(reading_settings(self.config, self.run_date), content, *version)

    def parsed(self, spark: SparkSession, side: str, files: Sequence[File]) -> DataFrame:
        """Read the files' rows, good and bad."""
        if not (tables := open_log(spark, self.config.log, side, files)):
            raise DibError(f"{files[0].url} lost its rows while it was read; run again")
        return union([parse(table, self.config.log, side, self.run_date).rows for table in tables])

    def holding(self, parts: Collection[Part], side: str) -> list[File]:
        names = {part.file for part in parts if part.side == side}
        return [file for file in self.files[side] if file.name in names]

    def save(self) -> None:
        if any(self.scanned.values()):
            content = Cache(entries=self.entries).model_dump_json().encode()
            storage.write(cache_location(self.config, self.run_date), content)


def reading_settings(config: Config, run_date: date | None) -> str:
    """The settings that decide what a row means; not where it lies."""
    limits = ["max_rejected_share", "max_duplicate_share", "exclude_days"]
    ignored = dict.fromkeys(["path", *limits], True) | {"clicks": {"path", "max_unmatched_share"}}
    log = config.log.model_dump(exclude=ignored, exclude_defaults=True)  # type: ignore[arg-type]
    return fingerprint(log, config.timezone, None if config.log.time else run_date)


def cache_location(config: Config, run_date: date) -> str:
    return f"{config.warehouse}/_log_index/{reading_settings(config, run_date)}.json"


def list_log(config: Config) -> dict[str, list[File]]:
    keys = {IMPRESSIONS: "log"} | ({CLICKS: "log.clicks"} if config.log.clicks else {})
    return {side: list_files(source_of(config.log, side), key) for side, key in keys.items()}


def index_log(
    spark: SparkSession,
    config: Config,
    run_date: date,
    files: dict[str, list[File]],
    has_rejected_table: bool,
) -> LogIndex:
    """Scan the files that the cache does not know. Writes nothing."""
    location = cache_location(config, run_date)
    # A file's undated rows are rejected when it is scanned, so without that table none counts.
    is_usable = storage.exists(location) and has_rejected_table
    cache = Cache.model_validate_json(storage.read(location) if is_usable else "{}")
    index = LogIndex(config, run_date, files, {}, {side: [] for side in files})
    for side, listed in files.items():
        for file in listed:
            entry = cache.entries.get(entry_key(side, file.name))
            if entry is None or (entry.stamp, entry.version) != (file.stamp, VERSION):
                if entry:
                    index.replaced[entry_key(side, file.name)] = entry
                entry = Entry(stamp=file.stamp, version=VERSION)
                index.scanned[side].append(file)
            index.entries[entry_key(side, file.name)] = entry
        with naming_files():
            scan(spark, index, side, index.scanned[side])
    check_absent_roles(index)
    return index


def check_absent_roles(index: LogIndex) -> None:
    """An optional role's column may be new, so some files may lack it. Not all."""
    entries = {f: index.entry(IMPRESSIONS, f.name) for f in index.files[IMPRESSIONS]}
    filled = [entry for entry in entries.values() if entry.columns]
    new = {r: m for f in index.scanned[IMPRESSIONS] for r, m in entries[f].absent.items()}
    for role, message in {r: m for entry in filled for r, m in entry.absent.items()}.items():
        if all(role in entry.absent for entry in filled):
            raise DibError(message)
        if role in new:
            say(f"{new[role].partition(';')[0]}; its rows have no {role}")


def scan(spark: SparkSession, index: LogIndex, side: str, files: Sequence[File]) -> None:
    """Fill in the files' entries, in one pass over their rows."""
    log = index.config.log
    by_day: dict[tuple[str, date | None], list[Part]] = defaultdict(list)
    by_data_file: dict[str, list[Part]] = defaultdict(list)
    garbled = set()
    for table in open_log(spark, log, side, files):
        rows, absent, has_lists = parse(table, log, side, index.run_date)
        for file in table.files:
            entry = index.entry(side, file.name)
            entry.columns, entry.absent = list(map(stored, table.text)), absent
            entry.has_lists = has_lists
        groups = rows.groupBy(
            F.col(FILE).alias("file"), F.col("event_date").alias("day"), DATA_FILE
        )
        for row in groups.agg(*summary(), F.bool_or("_is_garbled").alias("garbled")).collect():
            part = Part(side=side, **row.asDict())
            by_day[part.file, part.day].append(part)
            by_data_file[row[DATA_FILE]].append(part)
            if row.garbled:
                garbled.add(part.file)
    # Valid text may hold the replacement character too, so only decoding such a file can tell.
    require_text(spark, source_of(log, side), [file for file in files if file.name in garbled])
    for (name, _), parts in by_day.items():
        index.entry(side, name).parts.append(merged(parts))
    index.undated_by_data_file[side] = {
        name: (part, sum(other.rows for other in parts))
        for name, parts in by_data_file.items()
        for part in parts
        if part.day is None
    }
