"""Reads Delta tables, and Parquet files that share a schema, into DataFrames."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.delta_files import is_plain, read_files
from pipelines.io.frames import escape_glob
from pipelines.io.sources.listing import File, delta_version, without_host
from pipelines.io.sources.table import (
    DATA_FILE,
    FILE,
    MALFORMED,
    check_width,
    file_name,
    leaf,
    leaves,
    replace_nested_columns,
)
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError, describe

OPTIONS = {
    "parquet.page.verify-checksum.enabled": "true",
    # Otherwise one placeholder date in the year 1 fails a file that Spark did not write.
    "int96rebasemode": "CORRECTED",
    "datetimerebasemode": "CORRECTED",
}


class StoredColumn(NamedTuple):
    """A column as a Parquet file's footer describes it."""

    path: str
    physical_type: str
    logical_type: str


def parquet_columns(file: File) -> tuple[StoredColumn, ...]:
    """Read the file's columns from its footer. Files with equal columns can be read together."""
    try:
        with storage.open_file(file.url) as opened:
            schema = pq.read_metadata(opened).schema
    except (OSError, pa.ArrowInvalid) as error:
        raise DibError(f"cannot read {file.url} as parquet: {error}") from None
    return tuple(StoredColumn(c.path, c.physical_type, str(c.logical_type)) for c in schema)


def read_parquet(
    spark: SparkSession,
    files: Sequence[File],
    options: Mapping[str, str],
    columns: Sequence[StoredColumn],
) -> DataFrame:
    """Read files that all have these `columns`, and add `FILE` and a null `MALFORMED`."""
    check_width(columns, files[0])
    try:
        frame = spark.read.options(**{**OPTIONS, **options}).parquet(
            *(escape_glob(file.url) for file in files)
        )
    except AnalysisException as error:
        raise DibError(f"cannot read {files[0].url} as parquet: {describe(error)}") from None
    # Spark reads a time in nanoseconds as a plain number. One without a time zone would then be
    # mistaken for an epoch time in UTC.
    zoneless = {
        c.path for c in columns if "isAdjustedToUTC=false, timeUnit=nanoseconds" in c.logical_type
    }
    times = {
        p: nanoseconds_to_timestamp(leaf(p))
        for p, _ in leaves(frame.schema)
        if ".".join(p) in zoneless
    }
    added_columns = {FILE: file_name(), MALFORMED: F.lit(None).cast("string")}
    return frame.withColumns(replace_nested_columns(times) | added_columns)


def open_delta(spark: SparkSession, table: File, options: Mapping[str, str]) -> DataFrame:
    """Open the version that was listed, whatever has been written to the table since."""
    pinned = {} if "timestampasof" in options else {"versionasof": str(delta_version(table.stamp))}
    return spark.read.format("delta").options(**{**pinned, **options}).load(table.url)


def read_delta(spark: SparkSession, table: File, options: Mapping[str, str]) -> DataFrame:
    """Read the table's `data_files`, or all, and add `FILE`, `DATA_FILE` and a null `MALFORMED`."""
    frame = open_delta(spark, table, options)
    if table.data_files is not None:
        chosen = [file for file in frame.inputFiles() if without_host(file) in table.data_files]
        if is_plain(frame, table.url):
            frame = read_files(frame, chosen, **options)
        else:  # Spark reads every file, but the other files' rows are dropped before any parsing
            has_name = F.col("_metadata.file_name").isin([f.rpartition("/")[2] for f in chosen])
            frame = frame.where(has_name & file_name().isin(list(table.data_files)))
    return frame.withColumns(
        {FILE: F.lit(table.name), DATA_FILE: file_name(), MALFORMED: F.lit(None).cast("string")}
    )


def nanoseconds_to_timestamp(nanoseconds: Column) -> Column:
    """Convert nanoseconds since 1970 to a timestamp without a time zone."""
    micros = F.call_function("div", nanoseconds, F.lit(1000))
    return F.timestamp_add("MICROSECOND", micros, F.expr("TIMESTAMP_NTZ'1970-01-01'"))
