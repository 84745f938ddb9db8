"""The one module that reads and writes the warehouse's Delta tables."""

import math
import re
from collections.abc import Collection
from contextlib import AbstractContextManager
from datetime import date

from delta.tables import DeltaTable
from pyspark.sql import DataFrame, SparkSession
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from pipelines.config import Config
from pipelines.io.frames import on_days
from pipelines.io.locks import Locks
from pipelines.runtime import s3, secrets, storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import prepare, start_spark

# Kept in the metadata of each table's `event_date` column, so that it commits with the data.
FORMAT_KEY, FORMAT = "dib.format", 1
CONFLICTS = ("DELTA_CONCURRENT", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED")

retry_conflicts = retry(
    retry=retry_if_exception(lambda error: any(kind in str(error) for kind in CONFLICTS)),
    wait=wait_random_exponential(max=20),
    stop=stop_after_attempt(8),
    reraise=True,
)


class Warehouse:
    def __init__(self, spark: SparkSession, root: str) -> None:
        self.spark, self.root = spark, root
        self.locks = Locks(self.path("_claims"))

    def path(self, *parts: str) -> str:
        return "/".join([self.root, *parts])

    def exists(self, table: str) -> bool:
        return self.version(table) >= 0

    def tables(self) -> list[str]:
        """The folders that are Delta tables."""
        folders = (name for name in storage.names(self.root) if re.fullmatch(r"[^\W_][^.]*", name))
        return sorted(filter(self.exists, folders))

    def version(self, table: str) -> int:
        """Of the latest commit, or -1."""
        commits = (n.removesuffix(".json") for n in storage.names(self.path(table, "_delta_log")))
        return max((int(name) for name in commits if name.isdigit()), default=-1)

    def writing(self, table: str) -> AbstractContextManager[object]:
        """Delta alone lets two drivers overwrite each other's commit, on S3 and on a local disk."""
        return self.locks.hold(writes=[f"table {table}"])

    def read(self, table: str, version: int | None = None) -> DataFrame:
        reader = self.spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        frame = reader.load(self.path(table))
        found = next(
            (f.metadata.get(FORMAT_KEY) for f in frame.schema if f.name == "event_date"), 0
        )
        if not found:
            raise DibError(f"{self.path(table)} was not written by dib; choose another warehouse")
        if found > FORMAT:
            raise DibError(
                f"table {table} has format {found}, and this dib reads up to {FORMAT}; upgrade dib"
            )
        return frame

    def count_by_day(self, table: str, days: Collection[date]) -> dict[date, int]:
        counts = self.read(table).where(on_days(days)).groupBy("event_date").count().collect()
        return dict.fromkeys(days, 0) | dict(map(tuple, counts))

    def replace(self, table: str, frame: DataFrame, where: str) -> None:
        """In one commit, replace the rows that match `where`. A row outside it is an error."""
        self._save(table, frame, "overwrite", "event_date", replaceWhere=where, mergeSchema="true")

    def append(self, table: str, frame: DataFrame) -> None:
        self._save(table, frame, "append", None, mergeSchema="true")

    def retyped_columns(self, table: str, frame: DataFrame) -> list[str]:
        """The columns that the table holds with another type than `frame`."""
        held = dict(self.read(table).dtypes) if self.exists(table) else {}
        return [name for name, kind in frame.dtypes if held.get(name, kind) != kind]

    def replace_all(self, table: str, frame: DataFrame) -> None:
        """Replace every row, and the schema."""
        self._save(table, frame, "overwrite", "event_date", overwriteSchema="true")

    @retry_conflicts
    def compact(self, table: str) -> None:
        """Merge each day's small files. No row changes."""
        with self.writing(table):
            self._delta(table).optimize().executeCompaction()

    def vacuum(self, table: str, hours: float) -> None:
        """Delete the files that no version of the last `hours` needs."""
        self.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
        # Delta would list even a small table with 10,000 tasks.
        tasks = 4 * self.spark.sparkContext.defaultParallelism
        self.spark.conf.set("spark.sql.sources.parallelPartitionDiscovery.parallelism", tasks)
        with self.writing(table):
            self._delta(table).vacuum(math.ceil(hours))  # Delta would round to the nearest

    def _delta(self, table: str) -> DeltaTable:
        self.read(table)
        return DeltaTable.forPath(self.spark, self.path(table))

    @retry_conflicts
    def _save(
        self, table: str, frame: DataFrame, mode: str, partition: str | None, **options: str
    ) -> None:
        with self.writing(table):
            if self.exists(table):
                self.read(table)  # refuses a table that is not ours to write
            stamped = frame.withMetadata("event_date", {FORMAT_KEY: FORMAT})
            stamped.write.save(self.path(table), "delta", mode, partition, **options)


def open_warehouse(config: Config) -> Warehouse:
    """Start Spark if it is not running, and apply the settings that results depend on."""
    s3.connect(config.spark, [config.warehouse])
    spark = start_spark(config.spark, config.train.workers, config.locations)
    secrets.remember(dict(spark.sparkContext.getConf().getAll()))
    prepare(spark, config.timezone)
    return Warehouse(spark, config.warehouse)
