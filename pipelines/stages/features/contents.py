"""Hash what the dimensions hold for each day, so that a change to one makes no built day stale.

A dated dimension's rows count from their own dates. An undated dimension's change counts from the
next day that is built, since each built day keeps the hash that `runs` recorded for it.
"""

from collections.abc import Callable, Collection, Mapping
from datetime import date

from pydantic import BaseModel, Field
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.io.scratch import CACHE
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.table import MALFORMED
from pipelines.runtime import storage
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.features.declared import source_columns
from pipelines.stages.features.dimensions import Lookup, open_dimensions
from pipelines.stages.ingest.parsing import content_hash


class Content(BaseModel):
    """The hashes of one dimension's rows, and the files that they were computed from."""

    name: str  # a fingerprint of the dimension's settings and of the columns that are used
    is_dated: bool
    files: str  # a fingerprint of the files' names, sizes and times
    sums: dict[date, int]  # sums of row hashes, by the first day that the rows hold for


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
    """Return the dimensions' hashes, scanning those whose files changed. Nothing is written.

    Unless the cache answers, this also refuses a field that no source has a column for.
    """
    columns = sorted(source_columns(config)), sorted(log_columns), config.log.user, config.log.item
    name = fingerprint(config.dimensions, columns, config.timezone)
    location, cached = f"{config.warehouse}/{CACHE}/{name}.json", Contents()
    if storage.exists(location):
        cached = Contents.model_validate_json(storage.read(location))
        files = (list_files(d, f"dimensions.{n}") for n, d in enumerate(config.dimensions))
        if [content.files for content in cached.each] == list(map(fingerprint, files)):
            return cached
    known = {(content.name, content.files): content.sums for content in cached.each}
    contents = Contents(unsaved_at=location)
    for lookup in open_dimensions(get_spark(), config, log_columns):
        name = fingerprint(lookup.settings, lookup.columns, config.timezone)
        stamp = fingerprint(lookup.files)
        sums = known.get((name, stamp)) or scan(lookup)
        contents.each.append(Content(name=name, is_dated=lookup.is_dated, files=stamp, sums=sums))
    return contents


def scan(lookup: Lookup) -> dict[date, int]:
    """Return the sum of the dimension's row hashes, by the first day that the rows hold for."""
    row_hash = content_hash([*lookup.key, "_at", *lookup.columns, MALFORMED]).cast("decimal(20,0)")
    sums = lookup.frame.groupBy("_from").agg(F.sum(row_hash)).collect()
    return {first_day or date.min: int(total) for first_day, total in sums}
