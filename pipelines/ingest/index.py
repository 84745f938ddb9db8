"""Which days each log file holds, so that a run reads only new files and the days that it needs.

The index is a cache, in one JSON file. Losing it costs one pass over the log.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from pydantic import BaseModel
from pyspark.sql import functions as F

from pipelines import storage
from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.fingerprint import fingerprint
from pipelines.ingest.parsing import CLICKS, IMPRESSIONS, open_log, parse, source_of
from pipelines.names import stored
from pipelines.sources.listing import File, list_files
from pipelines.sources.reading import FILE
from pipelines.tables import Warehouse


class Part(BaseModel):
    """The rows of one file on one day. Rows with no readable time have no day."""

    side: str
    file: str
    day: date | None
    rows: int
    bad: int
    example: str | None  # of a bad row, with its reason
    content: int  # a sum of row hashes: the same however the rows are ordered or split
    timed: bool  # some row has a time of day


class Entry(BaseModel):
    stamp: str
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

    def entry(self, side: str, file: str) -> Entry:
        return self.entries[entry_key(side, file)]

    def on(self, day: date | None, side: str = IMPRESSIONS) -> list[Part]:
        return self.parts.get((side, day), [])

    def needed_for(self, day: date) -> list[Part]:
        """The parts that decide the day's events: its own, and those of days close enough to hold
        an earlier delivery of a row, a click, or a later impression that takes the click."""
        log = self.config.log
        back = log.redelivery_days if log.id else 0
        ahead = (
            math.ceil(log.clicks.window_hours / 23) if log.clicks else 0
        )  # a day may be 23 hours
        return [
            part
            for side, first in ((IMPRESSIONS, -back), (CLICKS, 0))
            for offset in range(first, ahead + 1)
            for part in self.on(day + timedelta(offset), side)
        ]

    def fingerprint(self, day: date) -> str:
        content: dict[str, int] = defaultdict(int)
        for part in self.needed_for(day):
            content[f"{part.side} {part.day}"] += part.content
        return fingerprint(reading_settings(self.config, self.run_date), content)

    def holding(self, parts: Collection[Part], side: str) -> list[File]:
        names = {part.file for part in parts if part.side == side}
        return [file for file in self.files[side] if file.name in names]

    def save(self) -> None:
        if any(self.scanned.values()):
            content = Cache(entries=self.entries).model_dump_json().encode()
            storage.write(cache_location(self.config, self.run_date), content)


def reading_settings(config: Config, run_date: date | None) -> str:
    """The settings that decide what a row means; not where it lies."""
    ignored = {"path": True, "max_rejected_share": True, "exclude_days": True, "clicks": {"path"}}
    log = config.log.model_dump(exclude=ignored, exclude_defaults=True)  # type: ignore[arg-type]
    return fingerprint(log, config.timezone, None if config.log.time else run_date)


def cache_location(config: Config, run_date: date) -> str:
    return f"{config.warehouse}/_log_index/{reading_settings(config, run_date)}.json"


def list_log(config: Config) -> dict[str, list[File]]:
    keys = {IMPRESSIONS: "log"} | ({CLICKS: "log.clicks"} if config.log.clicks else {})
    return {side: list_files(source_of(config.log, side), key) for side, key in keys.items()}


def index_log(
    warehouse: Warehouse, config: Config, run_date: date, files: dict[str, list[File]]
) -> LogIndex:
    """Scan the files that the cache does not know. Writes nothing."""
    location = cache_location(config, run_date)
    # A file's undated rows are rejected when it is scanned, so without that table none counts.
    is_usable = storage.exists(location) and warehouse.exists("rejected")
    cache = Cache.model_validate_json(storage.read(location) if is_usable else "{}")
    index = LogIndex(config, run_date, files, {}, {side: [] for side in files})
    for side, listed in files.items():
        for file in listed:
            entry = cache.entries.get(entry_key(side, file.name))
            if entry is None or entry.stamp != file.stamp:
                entry = Entry(stamp=file.stamp)
                index.scanned[side].append(file)
            index.entries[entry_key(side, file.name)] = entry
        scan(warehouse, index, side, index.scanned[side])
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


def scan(warehouse: Warehouse, index: LogIndex, side: str, files: Sequence[File]) -> None:
    log = index.config.log
    is_bad = F.col("_reason").isNotNull()
    has_time_of_day = F.col("event_time") != F.date_trunc("day", "event_time")
    for table in open_log(warehouse.spark, log, side, files):
        rows, absent = parse(table, log, side, index.run_date)
        for file in table.files:
            entry = index.entry(side, file.name)
            entry.columns, entry.absent = list(map(stored, table.text)), absent
        summary = rows.groupBy(F.col(FILE).alias("file"), F.col("event_date").alias("day")).agg(
            F.count("*").alias("rows"),
            F.count_if(is_bad).alias("bad"),
            F.min(F.when(is_bad, F.col("_example"))).alias("example"),
            F.sum(F.xxhash64("_row", "_folders", "_reason").cast("decimal(20,0)")).alias("content"),
            F.bool_or(has_time_of_day.eqNullSafe(True)).alias("timed"),
        )
        for row in summary.collect():
            index.entry(side, row.file).parts.append(Part(side=side, **row.asDict()))
