"""What the hand-written pipeline's stages share: its session, folder, days and fields."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.frames import on_days
from pipelines.runtime.jars import delta_package, package_jars

WINDOW, COUNTER_WINDOWS, RECENT_CLICKS = 28, (3, 28), 10
SIDES = ("user", "item")


def start_spark() -> SparkSession:
    settings: dict = {
        "spark.jars": ",".join(map(str, package_jars(delta_package()))),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.driver.memory": "4g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "8",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


@dataclass(frozen=True)
class Job:
    spark: SparkSession
    folder: Path  # has the sources, and the pipeline's own tables under `peer`
    days: list[date]  # those to build: a whole window on the first run, and afterwards one
    categorical: list[str]
    numeric: list[str]
    epochs: int

    @property
    def day(self) -> date:
        return self.days[-1]

    @property
    def is_first(self) -> bool:
        return len(self.days) > 1

    def path(self, name: str) -> str:
        return str(self.folder / "peer" / name)

    def source(self, name: str) -> DataFrame:
        return self.spark.read.format("delta").load(str(self.folder / name))

    def dimension(self, side: str) -> DataFrame:
        if side == "user":
            return self.source("delta_users")
        return self.spark.read.parquet(str(self.folder / side))

    def read(self, table: str, first: int = 0, last: int = 0) -> DataFrame:
        """Return the table's days from `first` to `last` days after `day`, both included."""
        days = (self.day + timedelta(offset) for offset in (first, last))
        return self.source(f"peer/{table}").where(F.col("event_date").between(*days))

    def write(self, table: str, rows: DataFrame) -> None:
        where = on_days(self.days)
        rows.write.save(self.path(table), "delta", "overwrite", "event_date", replaceWhere=where)
