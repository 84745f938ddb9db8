"""Reads chosen data files of a Delta table, and finds the files that later commits have touched.

Delta's reader cannot be limited to some files, and it runs a Spark job over the table's log each
time that a query is planned. Where a table's rows are just those of its Parquet files, reading the
files directly avoids both.
"""

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

from pyspark.sql import DataFrame, Row, SparkSession

from pipelines.io.frames import column, escape_glob
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.settings import quoted

if TYPE_CHECKING:
    from delta.tables import DeltaTable

# In the metadata of a frame's `event_date`, this says that its files have other column names.
HAS_OTHER_NAMES = "dib.has_other_names"
# These table features change nothing about how a data file is read. Others may, such as deletion
# vectors and column mapping.
HARMLESS_FEATURES = {
    *("appendOnly", "invariants", "checkConstraints", "generatedColumns", "changeDataFeed"),
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "inCommitTimestamp"),
    *("domainMetadata", "rowTracking", "clustering"),
}


def delta_table_at(spark: SparkSession, url: str) -> DeltaTable:
    from delta.tables import DeltaTable  # it may come from Delta's jar, once Spark has started

    return DeltaTable.forPath(spark, url)


def detail_of(spark: SparkSession, table: str) -> Row:
    """Return what Delta says about the table at this path, or of this name."""
    if "/" in table:
        return delta_table_at(spark, table).detail().collect()[0]
    return spark.sql(f"DESCRIBE DETAIL {quoted(table)}").collect()[0]


def is_plain(table: DataFrame, detail: Row) -> bool:
    """Return whether a Delta table, opened as `table`, can be read as plain Parquet.

    Its files must then also lie under one root, in folders that name their partition values.
    Writers differ in how they escape those, and in a timestamp's zone, so neither is accepted.
    """
    prefixes = [f"{name}=" for name in reversed(detail.partitionColumns)]
    folders = [PurePosixPath(file).parents for file in table.inputFiles()]
    names = ((f[n].name, prefix) for f in folders for n, prefix in enumerate(prefixes))
    return (
        set(detail.tableFeatures) <= HARMLESS_FEATURES
        and all(dict(table.dtypes)[name] != "timestamp" for name in detail.partitionColumns)
        and all(name.startswith(prefix) and "%" not in name for name, prefix in names)
        and len({parents[len(prefixes)] for parents in folders}) <= 1
    )


def read_files(table: DataFrame, files: Sequence[str], **options: str) -> DataFrame:
    """Return the rows in some of the `inputFiles()` of a plain table, with the table's columns."""
    reader = table.sparkSession.read.schema(table.schema).options(**options)
    if files:
        root, partitions = files[0].rpartition("/")[0], tuple(f"{n}=" for n in table.columns)
        while root.rpartition("/")[2].startswith(partitions):
            root = root.rpartition("/")[0]
        reader = reader.option("basePath", root)
    rows = reader.parquet(*map(escape_glob, files))  # this puts the partition columns last
    return rows.select(*map(column, table.columns))


def commit_file(url: str, version: int) -> str:
    return f"{url}/_delta_log/{version:020}.json"


def names_added(url: str, after: int, until: int) -> set[str] | None:
    """Return the names of the data files that the commits in (`after`, `until`] have added.

    A file is added again when its deletion vector changes. Return None if Delta has already cleaned
    up one of the commits, or if only the catalog may read them.
    """
    try:
        commits = (storage.read(commit_file(url, n)) for n in range(after + 1, until + 1))
        actions = (json.loads(line) for commit in commits for line in commit.splitlines())
        return {unquote(a["add"]["path"].rpartition("/")[2]) for a in actions if a.get("add")}
    except OSError, DibError:
        return None
