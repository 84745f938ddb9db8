"""Hash what the dimensions hold for each day, so that a change to one makes no built day stale.

A dated dimension's rows count from their own dates. An undated dimension's change counts from the
next day that is built, since each built day keeps the hash that `runs` recorded for it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from datetime import date
from functools import cached_property

from pydantic import BaseModel, Field
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.io.scratch import CACHE
from pipelines.io.sources.file import File
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.pieces import by_data_file, files_of, is_divisible, piece_name, pieces_of
from pipelines.io.sources.table import DATA_FILE, FILE, MALFORMED
from pipelines.runtime import storage
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.features.declared import source_columns
from pipelines.stages.features.dimensions import Lookup, Narrowed, open_dimensions
from pipelines.stages.ingest.parsing import content_hash

VERSION = 2  # raise it when a scan records more, so that the dimensions are scanned again


class Content(BaseModel):
    """The hashes of one dimension's rows, and the files that they were computed from."""

    name: str  # a fingerprint of the dimension's settings and of the columns that are used
    is_dated: bool
    columns: list[str]  # those that are used
    files: str  # a fingerprint of the files' names, sizes and times
    # For each piece, the sums of its rows' hashes, by the first day that the rows hold for.
    pieces: dict[str, dict[date, int]]
    # The sums of the oldest snapshots, which have been deleted. That changes no day that is built.
    rotated: dict[date, int] = {}

    @cached_property
    def first_day(self) -> date:
        """Return the earliest day from which a row that is still there holds."""
        return min((day for piece in self.pieces.values() for day in piece), default=date.min)

    @cached_property
    def sums(self) -> Counter[date]:
        """Return the sums of all pieces, and the rotated ones, together."""
        sums: Counter[date] = Counter(self.rotated)
        for piece in self.pieces.values():
            sums.update(piece)
        return sums

    def no_rows(self, spark: SparkSession) -> DataFrame:
        """Return an empty frame with the columns that are used."""
        return spark.range(0).select([F.lit(None).cast("string").alias(n) for n in self.columns])


class Contents(BaseModel):
    """The hashes of all dimensions, cached like the log's index. Only used columns are hashed."""

    each: list[Content] = []  # one for each dimension, in the config's order
    unsaved_at: str | None = Field(default=None, exclude=True)  # the cache's path, if it is stale

    def on(self, built: Mapping[date, Record], day: date) -> dict[str, int]:
        """Return, by each dimension's `name`, a hash of its rows that hold from `day` or earlier.

        `built` has the records of the days of `features` that are to keep their undated dimensions.
        """
        recorded = built[day].details["dimensions"] if day in built else {}
        return {
            content.name: recorded[content.name]
            if content.name in recorded and not content.is_dated
            else sum(total for first_day, total in content.sums.items() if first_day <= day)
            for content in self.each
        }

    def save(self) -> None:
        """Write the cache, if anything was scanned."""
        if self.unsaved_at:
            storage.write(self.unsaved_at, self.model_dump_json().encode())


def index_dimensions(
    get_spark: Callable[[], SparkSession], config: Config, log_columns: Collection[str]
) -> Contents:
    """Return the dimensions' hashes, scanning the files that are new. Nothing is written.

    Unless the cache answers, this also refuses a field that no source has a column for.
    """
    columns = sorted(source_columns(config)), sorted(log_columns), config.log.user, config.log.item
    name = fingerprint(config.dimensions, columns, config.timezone, VERSION)
    location, cached = f"{config.warehouse}/{CACHE}/{name}.json", Contents()
    if storage.exists(location):
        cached = Contents.model_validate_json(storage.read(location))
        files = (list_files(d, f"dimensions.{n}") for n, d in enumerate(config.dimensions))
        if [content.files for content in cached.each] == list(map(fingerprint, files)):
            return cached
    spark, contents = get_spark(), Contents(unsaved_at=location)
    pieces: list[dict[str, dict[date, int]]] = []  # as in `Content`, and empty where they are new

    def only_new(number: int, files: list[File]) -> Narrowed:
        """Choose the pieces that are not yet indexed. The others only lend their columns."""
        current = pieces_of(spark, config.dimensions[number], files)
        is_usable = cached.each and is_divisible(config.dimensions[number], files)
        known = cached.each[number] if is_usable else None
        known = known if known and known.pieces.keys() & current.keys() else None
        old = known.pieces if known else {}
        pieces.append({name: old.get(name, {}) for name in current})
        new = files_of(piece for name, piece in current.items() if name not in old)
        return (new, [known.no_rows(spark)]) if known else (files, [])

    for n, lookup in enumerate(open_dimensions(spark, config, log_columns, narrow=only_new)):
        has_rows = FILE in lookup.frame.columns
        content = Content(
            name=fingerprint(lookup.settings, lookup.columns, config.timezone),
            is_dated=lookup.is_dated,
            columns=lookup.columns,
            files=fingerprint(lookup.files),
            pieces=pieces[n] | (scan(lookup, pieces[n]) if has_rows else {}),
        )
        if cached.each and lookup.settings.snapshot_date:
            content.rotated = rotated_sums(cached.each[n], content)
        contents.each.append(content)
    return contents


def rotated_sums(before: Content, now: Content) -> dict[date, int]:
    """Return the sums of the snapshots that have gone, and were older than any that is left."""
    sums = Counter(before.rotated)
    for name, piece in before.pieces.items():
        if name not in now.pieces and all(date.min < day < now.first_day for day in piece):
            sums.update(piece)
    restored = set().union(*now.pieces.values())
    return {day: total for day, total in sums.items() if day not in restored}


def scan(lookup: Lookup, pieces: Collection[str]) -> dict[str, dict[date, int]]:
    """Return `Content.pieces` for the rows of the lookup's frame. `pieces` has all the names."""
    row_hash = content_hash([*lookup.key, "_at", *lookup.columns, MALFORMED]).cast("decimal(20,0)")
    data_file = DATA_FILE if DATA_FILE in lookup.frame.columns else FILE
    groups = lookup.frame.groupBy(FILE, F.col(data_file).alias("data_file"), "_from")
    whole_files = {file.name: piece_name(file) for file in lookup.files}
    data_files = by_data_file(pieces)
    sums: dict[str, Counter[date]] = defaultdict(Counter)
    for file, data_file, first_day, total in groups.agg(F.sum(row_hash)).collect():
        piece = data_files.get(data_file) or whole_files[file]
        sums[piece][first_day or date.min] += int(total)
    return {name: dict(by_day) for name, by_day in sums.items()}
