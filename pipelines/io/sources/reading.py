"""Reads a source's files into DataFrames, one for each layout that the files have."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.names import mentioned_columns, slug
from pipelines.io.sources import typed_files
from pipelines.io.sources.csv_files import read_csv
from pipelines.io.sources.csv_header import Header, find_header
from pipelines.io.sources.file import File
from pipelines.io.sources.json_files import read_json
from pipelines.io.sources.parquet_files import parquet_columns, read_parquet
from pipelines.io.sources.roles import rows_where
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import FILE, Table, reader_options, text_columns
from pipelines.io.sources.tables import read_table
from pipelines.io.sources.text_files import TextFiles


def read_tables(
    spark: SparkSession, source: Source, files: Sequence[File], expected: Collection[str]
) -> list[Table]:
    """Check that all the text files decode, and then open the files as `open_tables` does."""
    require_text(spark, source, files)
    return open_tables(spark, source, files, expected)


def require_text(spark: SparkSession, source: Source, files: Sequence[File]) -> None:
    """Refuse the first CSV or JSON file that has bytes which do not decode."""
    if texts := [file for file in files if file.format in ("csv", "json")]:
        reader = TextFiles(spark, reader_options(source, texts))
        for file in texts:
            reader.require_decodable(file)


def open_tables(
    spark: SparkSession, source: Source, files: Sequence[File], expected: Collection[str]
) -> list[Table]:
    """Return a table for each layout among the files, with the rows that match `source.where`.

    Bytes that do not decode are replaced. `expected` holds the slugs of the columns that the config
    names, by which a CSV file's header is recognised. Folders named `name=value` become columns,
    unless the files have a column of that name.
    """
    tables = []
    for (layout, partitions), group in group_by_layout(spark, source, files, expected).items():
        frame = read_group(spark, source, group, layout)
        if frame is None:
            continue
        folders = [name for name in partitions if slug(name) not in map(slug, frame.columns)]
        frame = frame.withColumns({name: folder_value(name) for name in folders})
        table = Table(frame, group, text_columns(frame, group[0]), folders)
        tables.append(
            replace(table, frame=rows_where(table, source.where)) if source.where else table
        )
    return tables


def group_by_layout(
    spark: SparkSession, source: Source, files: Sequence[File], expected: Collection[str]
) -> dict[tuple[Hashable, tuple[str, ...]], list[File]]:
    """Group the files that one reader can take together, and leave out blank CSV files.

    A group's key is its layout and the names of its partition folders. The layout is a CSV file's
    header, the columns of a Parquet, ORC or Avro file, or else the format's name.
    """
    options, column_slugs = (
        reader_options(source, files),
        {*expected, *mentioned_columns(source.where or "")},
    )
    text_files = TextFiles(spark, options)
    groups = defaultdict(list)
    for file in files:
        layout: Hashable = file.format
        if file.format == "csv":
            layout = find_header(text_files.head(file), options, source.columns, column_slugs)
        elif file.format == "parquet":
            layout = parquet_columns(file)
        elif file.format in typed_files.FORMATS:
            layout = f"{file.format} {typed_files.columns_of(spark, file, options).simpleString()}"
        if layout is not None:
            groups[layout, file.partitions].append(file)
    return groups


def read_group(
    spark: SparkSession, source: Source, files: Sequence[File], layout: Hashable
) -> DataFrame | None:
    """Read files of one layout with their format's reader. Blank JSON files give None."""
    options = reader_options(source, files)
    if isinstance(layout, Header):
        return read_csv(spark, files, options, layout)
    if isinstance(layout, tuple):
        return read_parquet(spark, files, options, layout)
    if files[0].format in typed_files.FORMATS:
        return typed_files.read_typed(spark, files, options)
    if layout == "json":
        return read_json(spark, files, options)
    return read_table(spark, files[0], options)


def folder_value(name: str) -> Column:
    """Return the decoded value of the `name=value` folder in each row's file path.

    Hive's placeholder for a missing value becomes null.
    """
    value = F.regexp_extract(FILE, f".*/{re.escape(name)}=([^/]*)/", 1)
    is_encoded = ~value.rlike("%(?![0-9a-fA-F]{2})")
    decoded = F.when(is_encoded, F.url_decode(F.replace(value, F.lit("+"), F.lit("%2B"))))
    return F.nullif(F.coalesce(decoded, value), F.lit("__HIVE_DEFAULT_PARTITION__"))
