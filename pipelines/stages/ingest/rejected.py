"""The rows of the table `rejected`: each bad row of the log, with its file and the reason."""

from collections.abc import Collection

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.engine.ledger import Row
from pipelines.io.forgotten import forgotten_in
from pipelines.io.frames import small_frame, sql_text, union
from pipelines.io.sources.table import FILE
from pipelines.stages.ingest.index import LogIndex
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS
from pipelines.stages.ingest.parts import Part
from pipelines.stages.ingest.settings import Log

SCHEMA = pa.schema(
    {"event_date": pa.date32()} | dict.fromkeys(["log", "file", "reason", "raw"], pa.string())
)


def rejected_rows(spark: SparkSession, index: LogIndex, parts: Collection[Part]) -> DataFrame:
    """Return all bad rows, of any day, from the files in which these parts have a bad row.

    A row that mentions a forgotten user has no `raw`.
    """
    frames = [small_frame(spark, [], SCHEMA)]
    for side in index.files:
        if files := index.files_holding([part for part in parts if part.example], side):
            rows = index.parsed(spark, side, files).where(F.col("_reason").isNotNull())
            rows = rows.select("event_date", F.lit(side), FILE, "_reason", "_raw")
            frames.append(rows.toDF(*SCHEMA.names))
    forgotten = len(frames) > 1 and forgotten_in(index.config.warehouse)
    return forgotten.blanked(union(frames), "raw") if forgotten else union(frames)


def undated_rows_condition(index: LogIndex) -> str:
    """Return the SQL condition for rejected rows with no time, from the files just scanned."""
    names = (sql_text(file.name) for files in index.scanned.values() for file in files)
    return f"event_date IS NULL AND file IN ({', '.join(names)})"


def undated_outcome(parts: Collection[Part], log: Log) -> Row:
    """Count the rows that have no readable time, for a row of `runs` that has no day."""
    bad, clicks = (sum(p.bad for p in parts if p.side == side) for side in (IMPRESSIONS, CLICKS))
    click_counts = {"clicks_in": clicks, "clicks_rejected": clicks, "clicks_unmatched": 0}
    row_counts = {"rows_in": bad, "rows_out": 0, "duplicates": 0, "rejected": bad, "seconds": 0.0}
    return row_counts | (click_counts if log.clicks else {})
