"""Hash what the dimensions hold for each day, so that a new snapshot makes no earlier day stale."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.sources.table import MALFORMED
from pipelines.runtime import storage
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.features.dimensions import Lookup
from pipelines.stages.ingest.parsing import content_hash


class Content(BaseModel):
    """The hashes of one dimension's rows, and the files that they were computed from."""

    files: str  # a fingerprint of the files' names, sizes and times
    sums: dict[date, int]  # sums of row hashes, by the first day that the rows hold for


@dataclass(frozen=True)
class Contents:
    """The hashes of all dimensions, cached like the log's index. Only used columns are hashed."""

    each: list[Content]  # one for each dimension, in the config's order
    scanned: dict[str, Content]  # those that were not in the cache, by the path to save them to

    def on(self, day: date) -> tuple[int, ...]:
        """Return for each dimension a hash of its rows that hold from `day` or earlier."""
        return tuple(
            sum(total for first_day, total in content.sums.items() if first_day <= day)
            for content in self.each
        )

    def save(self) -> None:
        """Write the newly scanned hashes to the cache."""
        for location, content in self.scanned.items():
            storage.write(location, content.model_dump_json().encode())


def index_dimensions(config: Config, lookups: Sequence[Lookup]) -> Contents:
    """Return the dimensions' hashes, scanning those whose files changed. Nothing is written."""
    contents = Contents([], {})
    for lookup in lookups:
        name = fingerprint(lookup.settings, lookup.columns, config.timezone)
        location, files = f"{config.warehouse}/_log_index/{name}.json", fingerprint(lookup.files)
        content = storage.exists(location) and Content.model_validate_json(storage.read(location))
        if not content or content.files != files:
            content = contents.scanned[location] = Content(files=files, sums=scan(lookup))
        contents.each.append(content)
    return contents


def scan(lookup: Lookup) -> dict[date, int]:
    """Return the sum of the dimension's row hashes, by the first day that the rows hold for."""
    row_hash = content_hash([*lookup.key, "_at", *lookup.columns, MALFORMED]).cast("decimal(20,0)")
    sums = lookup.frame.groupBy("_from").agg(F.sum(row_hash)).collect()
    return {first_day or date.min: int(total) for first_day, total in sums}
