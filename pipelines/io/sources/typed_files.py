"""Reads ORC and Avro files, which state their own columns, into DataFrames."""

from collections.abc import Mapping, Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from pipelines.io.frames import escape_glob
from pipelines.io.sources.file import File
from pipelines.io.sources.table import FILE, MALFORMED, file_name
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.session import add_avro

FORMATS = ("orc", "avro")


def opened(spark: SparkSession, files: Sequence[File], options: Mapping[str, str]) -> DataFrame:
    """Open files of one format. Spark takes the columns of the first for those of all."""
    if (file_format := files[0].format) == "avro":
        add_avro(spark)
    reader = spark.read.options(**{"datetimerebasemode": "CORRECTED", **options})
    try:
        return reader.load([escape_glob(file.url) for file in files], file_format)
    except (PySparkException, Py4JJavaError) as error:
        raise DibError(f"cannot read {files[0].url} as {file_format}: {describe(error)}") from None


def columns_of(spark: SparkSession, file: File, options: Mapping[str, str]) -> StructType:
    """Read the file's columns from its header. Files with equal columns can be read together."""
    return opened(spark, [file], options).schema


def read_typed(spark: SparkSession, files: Sequence[File], options: Mapping[str, str]) -> DataFrame:
    """Read files that all have the same columns, and add `FILE` and a null `MALFORMED`."""
    added = {FILE: file_name(), MALFORMED: F.lit(None).cast("string")}
    return opened(spark, files, options).withColumns(added)
