"""Reads Parquet files that share a schema into a DataFrame."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.frames import escape_glob
from pipelines.io.sources.file import File
from pipelines.io.sources.table import (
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


def nanoseconds_to_timestamp(nanoseconds: Column) -> Column:
    """Convert nanoseconds since 1970 to a timestamp without a time zone."""
    micros = F.call_function("div", nanoseconds, F.lit(1000))
    return F.expr("TIMESTAMP_NTZ'1970-01-01'") + F.expr("INTERVAL '0.000001' SECOND") * micros
