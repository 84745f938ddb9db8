"""Erases rows from a table of the warehouse so that no file of it keeps them, in any version."""

import re
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError

if TYPE_CHECKING:
    from delta.tables import DeltaMergeBuilder

INTERVAL = "delta.checkpointInterval"


def delete_matching(warehouse: Warehouse, table: str, keys: DataFrame) -> None:
    """Delete the rows that equal one of `keys` in its columns.

    A merge does it, since the condition of a DELETE would be written into the table's log.
    """
    if not keys.isEmpty():
        with warehouse.writing(table):
            merge_on(warehouse, table, keys).whenMatchedDelete().execute()


def blank_matching(warehouse: Warehouse, table: str, texts: DataFrame) -> None:
    """Make a column null where it equals one of `texts`, whose only column has the same name."""
    if not texts.isEmpty():
        with warehouse.writing(table):
            blank: dict = dict.fromkeys(texts.columns, F.lit(None).cast("string"))
            merge_on(warehouse, table, texts).whenMatchedUpdate(set=blank).execute()


def merge_on(warehouse: Warehouse, table: str, keys: DataFrame) -> DeltaMergeBuilder:
    condition = " AND ".join(f"stored.{name} = keys.{name}" for name in keys.columns)
    return warehouse.delta_table(table).alias("stored").merge(keys.alias("keys"), condition)


def erase_history(warehouse: Warehouse, table: str) -> None:
    """Remove all that only the table's earlier versions hold: data files, and commits of its log.

    A commit may list each file's least and greatest values, and those of `user_id` are ids.
    """
    spark, name = warehouse.spark, f"delta.`{warehouse.path(table).replace('`', '``')}`"
    (detail,) = warehouse.delta_table(table).detail().collect()
    log = warehouse.path(table, "_delta_log")
    with warehouse.writing(table):
        if "deletionVectors" in detail.tableFeatures:  # they only hide rows
            spark.sql(f"REORG TABLE {name} APPLY (PURGE)")
        warehouse.vacuum(table, hours=0)
        # Delta has no command for a checkpoint, but at this interval it writes one at once.
        sidecars = storage.names(f"{log}/_sidecars")
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('{INTERVAL}' = 1)")
        first_kept, usual = warehouse.version(table), detail.properties.get(INTERVAL, "1")
        restore = f"UNSET TBLPROPERTIES ('{INTERVAL}')"
        if usual != "1":
            restore = f"SET TBLPROPERTIES ('{INTERVAL}' = {int(usual)})"
        spark.sql(f"ALTER TABLE {name} {restore}")
        files = sorted(storage.names(log))
        if not any(file.startswith(f"{first_kept:020}.checkpoint.") for file in files):
            raise DibError(f"Delta wrote no checkpoint of {table}, so its old versions stay")
        for file in files:
            if (version := re.match(r"\.?(\d{20})\.", file)) and int(version[1]) < first_kept:
                storage.remove(f"{log}/{file}")
        for file in sidecars:
            storage.remove(f"{log}/_sidecars/{file}")
