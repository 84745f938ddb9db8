"""What the index keeps about each file of the log, and which of it still holds after a change."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, product

import pyarrow as pa
from pydantic import BaseModel
from pyspark.sql import SparkSession

from pipelines.io.delta_files import names_added
from pipelines.io.forgotten import Forgotten
from pipelines.io.sources.file import File, delta_version
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import reader_options
from pipelines.io.sources.tables import data_files, has_plain_files, open_pinned
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.parts import Part

VERSION = 4  # raise it when a scan records more, so that cached files are scanned again


class Entry(BaseModel):
    """What a scan found in one file of the log. A table counts as one file."""

    stamp: str  # the file's stamp when it was scanned. Another stamp means that it has changed
    version: int = 1
    has_lists: bool = False  # whether a row holds a list of items instead of one item
    columns: list[str] = []
    absent: dict[str, str] = {}  # the optional roles that it lacks, each with a message
    parts: list[Part] = []
    # For a table whose data files are scanned one by one: a fingerprint of its schema, each data
    # file's parts, which add up to `parts`, and the stamps of the files that have one.
    table_schema: str | None = None
    data_files: dict[str, list[Part]] = {}
    file_stamps: dict[str, str] = {}


def carried_over(
    spark: SparkSession, source: Source, table: File, old: Entry | None
) -> tuple[Entry, File]:
    """Start the new entry of a table from the data files that have not changed since `old`.

    Return that entry, and the table limited to the data files left to scan. No row is read.
    """
    rows = open_pinned(spark, table, reader_options(source, [table]))
    current, schema = data_files(table, rows), fingerprint(table.format, rows.dtypes)
    stamps = {name: stamp for name, stamp in current.items() if stamp}
    entry = Entry(stamp=table.stamp, version=VERSION, table_schema=schema, file_stamps=stamps)
    if old and (old.version, old.table_schema) == (VERSION, schema):
        added: set[str] | None = set()
        if table.format == "delta" and not has_plain_files(table, rows):
            folder = table.stamp.partition("/_delta_log/")[0] if table.is_in_catalog else table.url
            added = names_added(folder, delta_version(old.stamp), delta_version(table.stamp))
        entry.has_lists = old.has_lists
        entry.data_files = {
            name: parts
            for name, parts in old.data_files.items()
            if current.get(name) == old.file_stamps.get(name, "")
            and added is not None
            and name.rpartition("/")[2] not in added
        }
    unscanned = frozenset(current.keys() - entry.data_files.keys())
    # A file with no row, or none that meets `log.where`, gets no part and must not be read again.
    entry.data_files |= {name: [] for name in unscanned}
    return entry, replace(table, data_files=unscanned)


def blank_examples(spark: SparkSession, entries: Iterable[Entry], forgotten: Forgotten) -> None:
    """Replace the examples of bad rows in which a forgotten user occurs."""
    parts = [part for entry in entries for part in chain(entry.parts, *entry.data_files.values())]
    examples = {text for part in parts for text in (part.example, part.click_example) if text}
    if not examples:
        return
    texts = spark.createDataFrame(pa.table({"text": list(examples)}))
    mentions = {row.text for row in forgotten.mentions(texts, "text").collect()}
    for part, name in product(parts, ("example", "click_example")):
        if getattr(part, name) in mentions:
            setattr(part, name, "a row that names a forgotten user; see the table `rejected`")
