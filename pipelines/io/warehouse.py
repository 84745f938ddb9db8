"""Reads and writes the warehouse's Delta tables."""

import math
import re
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from pyspark.sql import DataFrame, SparkSession
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from pipelines.config import Config
from pipelines.io.delta_files import (
    HAS_OTHER_NAMES,
    commit_file,
    delta_table_at,
    detail_of,
    is_plain,
    read_files,
)
from pipelines.io.frames import on_days
from pipelines.io.locks import Locks
from pipelines.io.registering import register
from pipelines.runtime import s3, secrets, storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.runtime.session import halt_spark, prepare, start_spark

if TYPE_CHECKING:
    from delta.tables import DeltaTable

# The format's version is kept in the metadata of each table's `event_date` column, so that it is
# committed together with the data.
FORMAT_KEY, FORMAT = "dib.format", 1
MAPPING_MODE = "delta.columnMapping.mode"
CONFLICTS = ("DELTA_CONCURRENT", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED")

retry_conflicts = retry(
    retry=retry_if_exception(lambda error: any(kind in str(error) for kind in CONFLICTS)),
    wait=wait_random_exponential(max=20),
    stop=stop_after_attempt(8),
    reraise=True,
)


class Warehouse:
    """The folder that holds dib's Delta tables, with the Spark session and this run's locks."""

    def __init__(
        self, get_spark: Callable[[], SparkSession], root: str, catalog: str | None = None
    ) -> None:
        """`get_spark` is called once, when Spark is first needed. `catalog` is the schema in which
        the tables are registered."""
        self.get_spark, self.root, self.catalog = get_spark, root, catalog
        self.locks = Locks(self.path("_claims"))
        # By table, whether it has column mapping, and whether it can be read as plain Parquet.
        self._kinds: dict[str, tuple[bool, bool]] = {}

    @cached_property
    def spark(self) -> SparkSession:
        return self.get_spark()

    def path(self, *parts: str) -> str:
        return "/".join([self.root, *parts])

    def exists(self, table: str) -> bool:
        return self.version(table) >= 0

    def tables(self) -> list[str]:
        """Return the sorted names of the warehouse's folders that are Delta tables."""
        folders = (name for name in storage.names(self.root) if re.fullmatch(r"[^\W_][^.]*", name))
        return sorted(filter(self.exists, folders))

    def version(self, table: str) -> int:
        """Return the version of the table's latest commit, or -1 if there is no such table."""
        commits = (n.removesuffix(".json") for n in storage.names(self.path(table, "_delta_log")))
        return max((int(name) for name in commits if name.isdigit()), default=-1)

    def stamp(self, table: str, version: int) -> str:
        """Return a text that no other commit has, even of a table that was deleted and remade."""
        return fingerprint(FORMAT, storage.read(commit_file(self.path(table), version)).decode())

    def writing(self, table: str) -> AbstractContextManager[object]:
        """Return a context manager that holds the table's write lock.

        Delta alone would let two drivers overwrite each other's commit, on S3 and on a local disk.
        Nothing can stop a commit that Spark is retrying, so its JVM is ended if the lock is lost.
        """
        return self.locks.hold(writes=[f"table {table}"], if_lost=halt_spark)

    def read(self, table: str, version: int | None = None) -> DataFrame:
        """Read the table at `version`, or at its latest version.

        A table that dib did not write is refused, and so is one in a newer format.
        """
        reader = self.spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        frame = reader.load(self.path(table))
        table_format = next(
            (f.metadata.get(FORMAT_KEY) for f in frame.schema if f.name == "event_date"), 0
        )
        if not table_format:
            raise DibError(f"{self.path(table)} was not written by dib; choose another warehouse")
        if table_format > FORMAT:
            raise DibError(
                f"table {table} has format {table_format}, and this dib reads up to {FORMAT}; "
                "upgrade dib"
            )
        return frame

    def read_days(
        self, table: str, days: Collection[date], version: int | None = None
    ) -> DataFrame:
        """Read these days of a table. Queries on them are planned faster than those on `read`."""
        frame = self.read(table, version)
        if table not in self._kinds:
            detail = detail_of(self.spark, self.path(table))
            mapping = detail.properties.get(MAPPING_MODE, "none")
            self._kinds[table] = mapping != "none", is_plain(frame, detail)
        is_mapped, is_parquet = self._kinds[table]
        if is_mapped:
            frame = frame.withMetadata("event_date", {FORMAT_KEY: FORMAT, HAS_OTHER_NAMES: True})
        elif is_parquet:
            wanted = {table, *(f"event_date={day}" for day in days)}  # `runs` has no partitions
            frame = read_files(frame, [f for f in frame.inputFiles() if f.split("/")[-2] in wanted])
        return frame.where(on_days(days))

    def count_by_day(self, table: str, days: Collection[date]) -> dict[date, int]:
        """Return the number of rows on each of the days, with 0 for a day that has none."""
        counts = self.read_days(table, days).groupBy("event_date").count().collect()
        return dict.fromkeys(days, 0) | dict(map(tuple, counts))

    def replace(self, table: str, frame: DataFrame, where: str) -> None:
        """Replace the rows that match `where` in one commit. Every new row must match it too."""
        self._save(table, frame, "overwrite", "event_date", replaceWhere=where, mergeSchema="true")

    def append(self, table: str, frame: DataFrame) -> None:
        self._save(table, frame, "append", None, mergeSchema="true")

    def retyped_columns(self, table: str, frame: DataFrame) -> list[str]:
        """Return the columns whose type in the table differs from their type in `frame`."""
        stored_types = dict(self.read(table).dtypes) if self.exists(table) else {}
        return [
            name
            for name, data_type in frame.dtypes
            if stored_types.get(name, data_type) != data_type
        ]

    def replace_all(self, table: str, frame: DataFrame) -> None:
        """Replace every row, and the schema."""
        self._save(table, frame, "overwrite", "event_date", overwriteSchema="true")

    @retry_conflicts
    def delete(self, table: str, where: str) -> None:
        with self.writing(table):
            self.delta_table(table).delete(where)

    @retry_conflicts
    def compact(self, table: str) -> None:
        """Merge each day's small files. No row changes."""
        with self.writing(table):
            self.delta_table(table).optimize().executeCompaction()

    def vacuum(self, table: str, hours: float) -> None:
        """Delete the files that no version of the last `hours` needs."""
        self.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
        # Delta would list even a small table with 10,000 tasks.
        tasks = 4 * self.spark.sparkContext.defaultParallelism
        self.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", tasks)
        with self.writing(table):
            self.delta_table(table).vacuum(
                math.ceil(hours)
            )  # Delta would round to the nearest hour

    def register(self, tables: Collection[str]) -> None:
        """Give these tables their names in the catalog, if the config asks for that."""
        if self.catalog:
            register(self.spark, self.catalog, {table: self.path(table) for table in tables})

    def delta_table(self, table: str) -> DeltaTable:
        """Return the table as a `DeltaTable`, after `read` has checked that it is dib's."""
        self.read(table)
        return delta_table_at(self.spark, self.path(table))

    @retry_conflicts
    def _save(
        self, table: str, frame: DataFrame, mode: str, partition: str | None, **options: str
    ) -> None:
        """Write the rows under the table's lock, marked with the version of dib's format."""
        with self.writing(table):
            if was_there := self.exists(table):
                self.read(table)  # refuses a table that is not ours to write
            stamped = frame.withMetadata("event_date", {FORMAT_KEY: FORMAT})
            stamped.write.save(self.path(table), "delta", mode, partition, **options)
        if not was_there:
            self.register([table])


def open_warehouse(config: Config, starts_spark: bool = True) -> Warehouse:
    """Start Spark if it is not running, and apply the settings that results depend on.

    Without `starts_spark`, that is put off until the warehouse's `spark` is used, unless a source
    is a table of the catalog, which only Spark can list.
    """

    def get_spark() -> SparkSession:
        spark = start_spark(config.spark, config.train.workers, config.locations)
        secrets.remember(dict(spark.sparkContext.getConf().getAll()))
        prepare(spark, config.timezone)
        return spark

    s3.connect(config.spark, [config.warehouse])
    warehouse = Warehouse(get_spark, config.warehouse, config.catalog)
    if starts_spark or any(source.table for source in config.sources):
        warehouse.spark = get_spark()
    return warehouse
