"""Open a dated dimension without reading all of its history.

Of the rows that were in force before a stage's days, only each key's latest matters. So old files,
such as daily snapshots, are merged into a base with one row for each key. The base is kept in the
cache, and is read in place of those files.
"""

import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta

from pydantic import BaseModel
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.stage import Inputs, Workspace
from pipelines.io.forgotten import Forgotten, forgotten_in
from pipelines.io.frames import escape_glob
from pipelines.io.sources.file import File
from pipelines.io.sources.pieces import files_of, is_divisible, pieces_of
from pipelines.runtime import storage
from pipelines.stages.features.contents import Content
from pipelines.stages.features.declared import key_columns
from pipelines.stages.features.dimensions import ROLE_ALIASES, Lookup, Narrowed, open_dimensions
from pipelines.stages.features.joins import check_dimension_rows

BASES = "dimensions"  # the folder in the cache
EPOCH = date(1970, 1, 1)
SPARE_DAYS = 3  # a base ends this much earlier than it could, since late rows restate recent days
MERGED_DAYS = 3  # a new base is written once it would take in the rows of this many more days


class Base(BaseModel):
    """Describes the base of one dimension."""

    name: str = ""  # of its folder
    pieces: dict[str, date] = {}  # those that it stands for, each with its latest first day


@dataclass(frozen=True)
class StageDimensions:
    """Opens the dimensions for one stage's work."""

    config: Config
    inputs: Inputs
    workspace: Workspace

    def without_rows(self) -> list[Lookup]:
        """Return lookups that have their keys and columns, but no rows. No file is opened."""
        return self._opened({})

    def from_day(self, first_day: date) -> list[Lookup]:
        """Return lookups that have at least the rows in force on `first_day` or later.

        A dimension with a column that is a key, as of a counter, covers all the stage's events.
        """
        keys, narrowed = key_columns(self.config), {}
        for number, lookup in enumerate(self.without_rows()):
            is_needed_earlier = bool(keys.intersection(lookup.columns))
            since = min([first_day, *(self.inputs.records["ingest"] if is_needed_earlier else ())])
            is_cached = self.workspace.cache and self.inputs.dimensions.each and lookup.columns
            has_base = is_cached and lookup.is_dated and is_divisible(lookup.settings, lookup.files)
            narrowed[number] = (
                self._since(number, lookup, since) if has_base else (lookup.files, [])
            )
        return self._opened(narrowed)

    def _opened(self, narrowed: dict[int, Narrowed]) -> list[Lookup]:
        """Open what is given for each dimension's number, and only the columns of any other."""
        spark, contents = self.workspace.spark, self.inputs.dimensions.each

        def narrow(number: int, files: list[File]) -> Narrowed:
            if not contents:  # nothing is indexed while the log's files are all blank
                return files, []
            return narrowed.get(number) or ([], [contents[number].no_rows(spark)])

        lookups = open_dimensions(spark, self.config, self.inputs.source.columns, narrow=narrow)
        forgotten = forgotten_in(self.config.warehouse)
        return [without_forgotten(each, forgotten) for each in lookups] if forgotten else lookups

    def _since(self, number: int, lookup: Lookup, day: date) -> Narrowed:
        """Return the base and the files that it lacks. Write a new base first, if one is due."""
        content: Content = self.inputs.dimensions.each[number]
        folder = f"{self.workspace.cache}/{BASES}/{content.name}"
        pieces = pieces_of(spark := self.workspace.spark, lookup.settings, lookup.files)

        last_days = {
            name: max(content.pieces[name], default=date.min)
            for name in content.pieces.keys() & pieces.keys()
        }

        def narrowed(base: Base, names: Collection[str]) -> Narrowed:
            files = files_of(pieces[name] for name in sorted(names) if name not in base.pieces)
            if not base.pieces:
                return files, []
            rows = spark.read.parquet(escape_glob(f"{folder}/{base.name}"))
            return files, [rows.where(F.unix_date("_from") >= (content.first_day - EPOCH).days)]

        base = stored_base(folder, pieces, content.first_day)
        if any(last > day for last in base.pieces.values()):  # a backfill of earlier days
            return lookup.files, []
        latest = day - timedelta(SPARE_DAYS)
        old = {n: last for n, last in last_days.items() if last <= latest or n in base.pieces}
        if len({old[name] for name in old.keys() - base.pieces.keys()}) >= MERGED_DAYS:
            files, rows = narrowed(base, old)
            # A column may be newer than all of these files.
            merged = self._opened({number: (files, [*rows, content.no_rows(spark)])})[number]
            base = write_base(folder, latest_rows(merged), old)
        return narrowed(base, pieces)


def without_forgotten(lookup: Lookup, forgotten: Forgotten) -> Lookup:
    """Leave out the dimension's rows whose key has a forgotten user."""
    rows = lookup.frame
    for key, log_key in zip(lookup.key, lookup.log_key, strict=True):
        if ROLE_ALIASES.get(log_key, log_key) == "user_id" and key in rows.columns:
            rows = forgotten.without(rows, key)
    return replace(lookup, frame=rows)


def latest_rows(lookup: Lookup) -> DataFrame:
    """Check the lookup's rows, and return each key's latest."""
    check_dimension_rows(lookup)
    working = (name for name in lookup.frame.columns if name[0] == "_")
    rows = lookup.frame.dropna(subset=lookup.key).select(*working, *lookup.columns)
    age = F.row_number().over(Window.partitionBy(*lookup.key).orderBy(F.desc("_at")))
    return rows.withColumn("_age", age).where("_age = 1").drop("_age")


def stored_base(folder: str, pieces: Collection[str], first_day: date) -> Base:
    """Return the base in `folder`. It stands for nothing if it cannot be used.

    That is so if a piece of it has changed or gone, unless the piece lies wholly before the
    dimension's `first_day`, as the oldest snapshots do once they are deleted.
    """
    if not storage.exists(location := f"{folder}/base.json"):
        return Base()
    base = Base.model_validate_json(storage.read(location))
    is_true = all(name in pieces or last < first_day for name, last in base.pieces.items())
    return base if is_true and base.name and storage.exists(f"{folder}/{base.name}") else Base()


def write_base(folder: str, rows: DataFrame, pieces: dict[str, date]) -> Base:
    """Write a new base. Another run may be reading an earlier one, so `dib maintain` removes it."""
    base = Base(name=uuid.uuid4().hex, pieces=pieces)
    rows.write.parquet(f"{folder}/{base.name}")
    storage.write(f"{folder}/base.json", base.model_dump_json().encode())
    return base
