"""Finds out what kind of table a name in Spark's catalog stands for, and pins its present state."""

from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.delta_files import commit_file
from pipelines.io.frames import escape_glob
from pipelines.io.sources.file import HIVE, ICEBERG, QUERY, File, without_host
from pipelines.io.sources.iceberg import current_snapshot
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.fingerprint import fingerprint
from pipelines.runtime.settings import quoted

FILE_PROVIDERS = ("hive", "parquet", "orc", "avro", "csv", "json")


def catalog_table(name: str, key: str) -> File:
    """Return the table of this name as it is now. `key` names it in messages.

    No row is read, except of a view or another source that has no files: its stamp is their hash.
    """
    spark, table = SparkSession.active(), quoted(name)
    try:
        spark.catalog.refreshTable(table)  # Spark remembers what a table held
        rows, details = spark.table(table), described(spark, name)
    except AnalysisException as error:
        cause = describe(error).partition(". ")[0]
        raise DibError(
            f"{key}: Spark cannot read {name}; is its catalog set up under `spark`? {cause}"
        ) from None
    provider, columns = details.get("Provider", "").lower(), fingerprint(rows.dtypes)
    if provider == "delta":
        version, time, *_ = spark.sql(f"DESCRIBE HISTORY {table} LIMIT 1").collect()[0]
        return File(name, "delta", f"{commit_file(details['Location'], version)}{time.timestamp()}")
    if provider == ICEBERG and (snapshot := current_snapshot(spark, name)):
        return File(name, ICEBERG, f"{snapshot}/{columns}")
    if provider in FILE_PROVIDERS and (files := file_stamps(rows)):
        return File(name, HIVE, fingerprint(sorted(files.items()), columns))
    row_hash = F.xxhash64(F.to_json(F.struct("*"))).cast("decimal(20,0)")
    return File(name, QUERY, fingerprint(rows.agg(F.sum(row_hash)).collect()[0][0], columns))


def described(spark: SparkSession, name: str) -> dict[str, str]:
    """Return what the catalog says about a table, such as its `Provider` and `Location`."""
    lines = spark.sql(f"DESCRIBE TABLE EXTENDED {quoted(name)}").collect()
    return {line[0]: line[1] for line in lines}  # these lines follow those of the columns


def file_stamps(table: DataFrame) -> dict[str, str]:
    """Return the size and time of each of a Hive table's files, by name. None is opened.

    There are none if Spark leaves the reading to Hive's own code, as it does for text files.
    """
    try:
        table.select("_metadata.file_path")
    except AnalysisException:
        return {}
    paths = [escape_glob(unquote(url)) for url in table.inputFiles()]
    files = table.sparkSession.read.option("recursiveFileLookup", True).load(paths, "binaryFile")
    listed = files.select("path", "length", F.unix_millis("modificationTime")).collect()
    return {without_host(path): f"{size}/{time}" for path, size, time in listed}
