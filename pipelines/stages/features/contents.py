"""What the dimensions hold for each day, so that a new snapshot makes no earlier day stale."""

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
    files: str  # a fingerprint of their names, sizes and times
    sums: dict[date, int]  # of row hashes, by the first day that the rows hold for


@dataclass(frozen=True)
class Contents:
    """Like the log's index, a cache. Only the columns that are used count."""

    each: list[Content]
    scanned: dict[str, Content]  # by where it is to be kept

    def on(self, day: date) -> tuple[int, ...]:
        return tuple(sum(n for first, n in c.sums.items() if first <= day) for c in self.each)

    def save(self) -> None:
        for location, content in self.scanned.items():
            storage.write(location, content.model_dump_json().encode())


def index_dimensions(config: Config, lookups: Sequence[Lookup]) -> Contents:
    """Writes nothing."""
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
    row = content_hash([*lookup.key, "_at", *lookup.columns, MALFORMED]).cast("decimal(20,0)")
    sums = lookup.frame.groupBy("_from").agg(F.sum(row)).collect()
    return {first or date.min: int(total) for first, total in sums}
