"""Small operations on DataFrames, and conditions on tables, that many stages share."""

import re
import uuid
from collections.abc import Collection, Sequence
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

BROADCAST_VALUES = 2**24  # a table with up to this many values is sent whole to each executor


def sql_text(value: str) -> str:
    """Return a SQL string literal, spelled in hex so that no character can break out of it."""
    return f"CAST(X'{value.encode().hex()}' AS STRING)"


def on_days(days: Collection[date]) -> str:
    """Return the SQL condition that a row is dated on one of these days."""
    listed = ", ".join(f"DATE'{day.isoformat()}'" for day in sorted(days))
    return f"event_date IN ({listed})" if days else "false"


def of_model(day: date, model_id: str) -> str:
    """Return the SQL condition that a row belongs to this day and this model."""
    return f"{on_days([day])} AND model_id = {sql_text(model_id)}"


def column(name: str) -> Column:
    """Return the column of exactly this name: a dot in it is not a path."""
    return F.col("`" + name.replace("`", "``") + "`")


def escape_glob(url: str) -> str:
    """Escape a path's glob characters, since Spark takes each path that it reads for a glob."""
    return re.sub(r"([][{}*?\\])", r"\\\1", url)


def union(frames: Sequence[DataFrame]) -> DataFrame:
    """Stack the frames by column name, with nulls where one lacks a column."""
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)


def small_frame(spark: SparkSession, rows: list[dict], schema: pa.Schema) -> DataFrame:
    """Turn a few rows on the driver into a DataFrame that is written as one file."""
    return spark.createDataFrame(pa.Table.from_pylist(rows, schema)).coalesce(1)


def fits_broadcast(rows: DataFrame, row_count: int) -> bool:
    """Return whether `row_count` rows with these columns are small enough to broadcast."""
    return row_count * (2 + len(rows.columns)) <= BROADCAST_VALUES


def broadcast_if_small(rows: DataFrame, row_count: int) -> DataFrame:
    """Broadcast the rows in a join if `row_count`, an upper bound on their number, allows it.

    Spark itself would learn their size only after it had shuffled both sides of the join.
    """
    return F.broadcast(rows) if fits_broadcast(rows, row_count) else rows


def materialize(rows: DataFrame, scratch: str) -> DataFrame:
    """Compute the rows once, into files under the folder `scratch`, and read them back.

    Unlike a local checkpoint, files outlive an executor. Unlike a cache, they keep plans short.
    """
    rows.write.parquet(path := f"{scratch}/{uuid.uuid4().hex}")
    return rows.sparkSession.read.schema(rows.schema).parquet(escape_glob(path))
