"""All that differs between the supported releases of Spark, from 3.5 to 4.3.

The rest of dib is written for Spark 4. Importing this module gives PySpark 3.5 the few methods of
4.0 that it needs, and changes nothing in any later release.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyspark
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.functions import lit
from pyspark.sql.pandas.serializers import ArrowStreamSerializer
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType
from pyspark.sql.utils import is_remote

from pipelines.runtime.errors import DibError


class Release(NamedTuple):
    """What goes with one release of Spark."""

    delta: str  # the Maven coordinates of its Delta jar
    java: int  # the newest Java that it runs on


RELEASES = {
    "3.5": Release("io.delta:delta-spark_{scala}:3.3.3", 17),
    "4.0": Release("io.delta:delta-spark_4.0_{scala}:4.4.1", 21),
    "4.1": Release("io.delta:delta-spark_4.1_{scala}:4.4.1", 21),
    "4.2": Release("io.delta:delta-spark_4.2_{scala}:4.4.1", 25),
    "4.3": Release("io.delta:delta-spark_4.3_{scala}:4.5.0", 25),
}
INSTALLED = ".".join(pyspark.__version__.split(".")[:2])


def release() -> Release:
    """Return what goes with the installed Spark, and refuse one that is not supported."""
    if INSTALLED not in RELEASES:
        raise DibError(f"this is Spark {INSTALLED}, and dib runs on {', '.join(RELEASES)}")
    return RELEASES[INSTALLED]


def shipped_version(artifact: str) -> str:
    """Return the version of one of the jars in Spark's own folder, such as `hadoop-client-api`."""
    (jar,) = Path(_find_spark_home(), "jars").glob(f"{artifact}-[0-9]*.jar")
    return jar.stem.removeprefix(f"{artifact}-")


def scala() -> str:
    """Return the version of Scala that Spark was built for. Only 3.5 comes in two builds."""
    if INSTALLED == "3.5" and (java := pyspark.SparkContext._jvm):
        return java.scala.util.Properties.versionNumberString().rpartition(".")[0]
    return "2.12" if INSTALLED == "3.5" else "2.13"


def is_read_error(message: str) -> bool:
    """Return whether Spark's error is about a file that it could not read, or is one of dib's."""
    return bool(re.search(r"Encountered error while reading file|_READ_FILE|\bDibError: ", message))


def refuse_connect() -> None:
    """Refuse a Spark Connect session, or the variable that would start one."""
    if is_remote() or "SPARK_REMOTE" in os.environ:
        raise DibError(
            "Spark Connect cannot run dib, whose training and file checks need the driver's own "
            "process; submit it as a job with spark-submit, or unset SPARK_REMOTE"
        )


def json_schema(reader: Any, lines: Any) -> StructType:
    """Return the schema that `reader` infers from a frame with one JSON text in each row.

    Python's reader takes such a frame only in the latest releases, and Java's in all.
    """
    spark = lines.sparkSession
    texts = getattr(lines._jdf, "as")(spark._jvm.org.apache.spark.sql.Encoders.STRING())
    return DataFrame(reader._jreader.json(texts), spark).schema


def taking_booleans(
    operator: Callable[[Column, Column], Column],
) -> Callable[[Column, Any], Column]:
    """Let `&` or `|` take Python's True and False."""
    return lambda left, right: operator(left, lit(right))


def to_arrow(rows: Any) -> pa.Table:
    """Do what `DataFrame.toArrow` does."""
    schema = to_arrow_schema(rows.schema)
    batches = rows._collect_as_arrow()
    return pa.Table.from_batches(batches).cast(schema) if batches else schema.empty_table()


def create_data_frame(spark: Any, data: Any, *arguments: Any, **options: Any) -> DataFrame:
    """Do what `SparkSession.createDataFrame` does, which takes an Arrow table too."""
    if not isinstance(data, pa.Table):
        return from_anything_else(spark, data, *arguments, **options)
    schema, java = from_arrow_schema(data.schema), spark._jvm
    batches: Iterator[pa.RecordBatch] = iter(data.cast(to_arrow_schema(schema)).to_batches(10_000))
    if not len(data):
        return from_anything_else(spark, [], schema)
    stream = spark._sc._serialize_to_jvm(
        batches,
        ArrowStreamSerializer(),
        java.PythonSQLUtils.readArrowStreamFromFile,
        java.ArrowIteratorServer,
    )
    rows = java.PythonSQLUtils.toDataFrame(stream, schema.json(), spark._jsparkSession)
    return DataFrame(rows, spark)


if INSTALLED == "3.5":
    import cloudpickle

    # PySpark's own copy of cloudpickle is older than this Python, and cannot pickle its functions.
    pyspark.serializers.cloudpickle = cloudpickle  # type: ignore[attr-defined]
    from_anything_else = SparkSession.createDataFrame
    SparkSession.createDataFrame = create_data_frame  # type: ignore[method-assign, assignment]
    DataFrame.toArrow = to_arrow  # type: ignore[method-assign, assignment]
    for name in ("__and__", "__or__", "__rand__", "__ror__"):
        setattr(Column, name, taking_booleans(getattr(Column, name)))
