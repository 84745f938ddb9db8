"""What the index keeps about each file of the log, and which of it still holds after a change."""

from dataclasses import replace

from pydantic import BaseModel
from pyspark.sql import SparkSession

from pipelines.io.delta_files import names_added
from pipelines.io.sources.listing import File, delta_version, without_host
from pipelines.io.sources.parquet_files import open_delta
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import reader_options
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.parts import Part

VERSION = 3  # raise it when a scan records more, so that cached files are scanned again


class Entry(BaseModel):
    """What a scan found in one file of the log. A Delta table counts as one file."""

    stamp: str  # the file's stamp when it was scanned. Another stamp means that it has changed
    version: int = 1
    has_lists: bool = False  # whether a row holds a list of items instead of one item
    columns: list[str] = []
    absent: dict[str, str] = {}  # the optional roles that it lacks, each with a message
    parts: list[Part] = []
    # For a Delta table whose data files are scanned one by one: a fingerprint of its schema, and
    # each data file's parts, which add up to `parts`.
    delta_schema: str | None = None
    data_files: dict[str, list[Part]] = {}


def carried_over(
    spark: SparkSession, source: Source, table: File, old: Entry | None
) -> tuple[Entry, File]:
    """Start the new entry of a Delta table from the data files that have not changed since `old`.

    Return that entry, and the table limited to the data files left to scan. No row is read.
    """
    frame = open_delta(spark, table, reader_options(source, [table]))
    current, schema = set(map(without_host, frame.inputFiles())), fingerprint(frame.dtypes)
    entry = Entry(stamp=table.stamp, version=VERSION, delta_schema=schema)
    if old and (old.version, old.delta_schema) == (VERSION, schema):
        added = names_added(table.url, delta_version(old.stamp), delta_version(table.stamp))
        entry.has_lists = old.has_lists
        entry.data_files = {
            name: parts
            for name, parts in old.data_files.items()
            if name in current and added is not None and name.rpartition("/")[2] not in added
        }
    unscanned = frozenset(current - entry.data_files.keys())
    # A file with no row, or none that meets `log.where`, gets no part and must not be read again.
    entry.data_files |= {name: [] for name in unscanned}
    return entry, replace(table, data_files=unscanned)
