"""Reads an Iceberg table's snapshots and data files, through its metadata tables in the catalog."""

from collections import defaultdict
from collections.abc import Collection

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from pipelines.io.frames import column
from pipelines.io.sources.file import SCHEME_AND_HOST, File, without_host
from pipelines.io.sources.values import as_text
from pipelines.runtime.fingerprint import fingerprint
from pipelines.runtime.settings import quoted

TIMES = T.DateType | T.TimestampType | T.TimestampNTZType
KEYS = T.StringType | T.IntegralType


def current_snapshot(spark: SparkSession, name: str) -> int | None:
    """Return the id of the table's current snapshot, or None if nothing was ever written to it."""
    branches = spark.table(f"{quoted(name)}.refs").where("name = 'main'")
    return next((row.snapshot_id for row in branches.collect()), None)


def at_snapshot(spark: SparkSession, table: File, metadata: str = "") -> DataFrame:
    """Open the table, or its metadata table of that name, at the snapshot that was listed."""
    name = ".".join(filter(None, [quoted(table.url), metadata]))
    # Spark 3.5 would ignore the reader's option `versionAsOf`.
    return spark.sql(f"SELECT * FROM {name} VERSION AS OF {int(table.stamp.partition('/')[0])}")


def data_files(spark: SparkSession, table: File) -> dict[str, str]:
    """Return for each data file a text that changes when rows of it are deleted.

    A delete file applies to its own partition, or to the whole table if it has none.
    """
    partition = F.lit("{}")
    files = at_snapshot(spark, table, "files")
    if "partition" in files.columns:
        partition = F.to_json("partition")
    listed = files.select("content", "file_path", partition).collect()
    deletes: dict[str, list[str]] = defaultdict(list)
    for content, path, place in sorted(listed):
        deletes[place] += [path] * (content != 0)
    stamps = {place: {*paths, *deletes.get("{}", ())} for place, paths in deletes.items()}
    stamp_of = {place: fingerprint(sorted(paths)) * bool(paths) for place, paths in stamps.items()}
    return {without_host(path): stamp_of[place] for content, path, place in listed if content == 0}


def name_in(path: str) -> Column:
    return F.regexp_replace(path, SCHEME_AND_HOST, "")


def within_bounds(spark: SparkSession, table: File, names: Collection[str]) -> Column:
    """Return a condition that all rows of these data files meet, and that lets Iceberg skip others.

    Iceberg cannot be told which files to read. But it skips a file by the least and the greatest
    value of a column, so each time and each partition column is kept within those of these files.
    """
    files = at_snapshot(spark, table, "data_files").where(name_in("file_path").isin(list(names)))
    partitions = files.select("partition.*").columns if "partition" in files.columns else []
    measured = files.select("readable_metrics.*")
    condition = F.lit(True)
    for field in at_snapshot(spark, table).schema:
        is_key = field.name in partitions and isinstance(field.dataType, KEYS)
        is_useful = is_key or isinstance(field.dataType, TIMES)
        if is_useful and field.name in measured.columns:
            value = metrics = column(field.name)
            least, greatest = metrics["lower_bound"], metrics["upper_bound"]
            # As text, a time does not pass through Python's own time zone.
            ends = (as_text(end, field.dataType) for end in (F.min(least), F.max(greatest)))
            has_nulls = F.bool_or(~metrics["null_value_count"].eqNullSafe(0))
            are_known = F.bool_and(least.isNotNull() & greatest.isNotNull())
            low, high, any_null, is_known = measured.agg(*ends, has_nulls, are_known).collect()[0]
            if is_known:
                within = value.between(*(F.lit(end).cast(field.dataType) for end in (low, high)))
                condition &= within | value.isNull() if any_null else within
    return condition
