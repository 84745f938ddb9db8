"""Reads a Delta table, or any table of the catalog, as it was listed: whole, or some data files."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.delta_files import detail_of, is_plain, read_files
from pipelines.io.sources import iceberg
from pipelines.io.sources.catalog import file_stamps
from pipelines.io.sources.file import HIVE, ICEBERG, QUERY, File, delta_version, without_host
from pipelines.io.sources.table import DATA_FILE, FILE, MALFORMED, file_name
from pipelines.runtime.settings import quoted


def open_pinned(spark: SparkSession, table: File, options: Mapping[str, str]) -> DataFrame:
    """Open the version that was listed, if the table has versions, whatever was written since."""
    if table.format == ICEBERG:
        return iceberg.at_snapshot(spark, table)
    if table.format == "delta" and "timestampasof" not in options:
        options = {"versionasof": str(delta_version(table.stamp)), **options}
    reader = spark.read.options(**options)
    return (
        reader.table(quoted(table.url)) if table.is_in_catalog else reader.load(table.url, "delta")
    )


def has_plain_files(table: File, rows: DataFrame) -> bool:
    """Return whether a Delta table, opened as `rows`, can be read straight from its Parquet files.

    Only the session's own catalog leaves access to the files to Spark. Any other may govern it.
    """
    is_governed = table.is_in_catalog and table.url.removeprefix("spark_catalog.").count(".") > 1
    return not is_governed and is_plain(rows, detail_of(rows.sparkSession, table.url))


def data_files(table: File, rows: DataFrame) -> dict[str, str]:
    """Return for each data file of a table, opened as `rows`, a text that changes if its rows do.

    Delta's are empty: only the table's log tells that a file's deletion vector has changed.
    """
    if table.format == ICEBERG:
        return iceberg.data_files(rows.sparkSession, table)
    if table.format == HIVE:
        return file_stamps(rows)
    return dict.fromkeys(map(without_host, rows.inputFiles()), "")


def read_table(spark: SparkSession, table: File, options: Mapping[str, str]) -> DataFrame:
    """Read the table's `data_files`, or all, and add `FILE`, `DATA_FILE` and a null `MALFORMED`."""
    rows, names = open_pinned(spark, table, options), table.data_files
    data_file = {ICEBERG: iceberg.name_in("_file"), QUERY: F.lit(table.name)}.get(
        table.format, file_name()
    )
    if names is not None and table.format == ICEBERG:
        rows = rows.where(iceberg.within_bounds(spark, table, names) & data_file.isin(list(names)))
    elif names is not None and table.format == "delta" and has_plain_files(table, rows):
        chosen = [file for file in rows.inputFiles() if without_host(file) in names]
        rows = read_files(rows, chosen, **options)
    elif names is not None:
        # Spark skips a Hive table's other files. Delta's are read, and dropped before any parsing.
        rows = rows.where(data_file.isin(list(names)))
    added = {DATA_FILE: data_file, FILE: F.lit(table.name), MALFORMED: F.lit(None).cast("string")}
    return rows.withColumns(added)
