"""The `runs` table: what was built, from what, and what failed."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from pipelines.io.frames import small_frame
from pipelines.io.scratch import CACHE
from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage

SUCCEEDED, FAILED = "succeeded", "failed"
INVALIDATED = "invalidated"  # the day is about to be replaced, so it can no longer be trusted
DROPPED = "dropped"  # the day's rows are gone

JSON_COLUMNS = ("sources", "basis", "left_out", "filled", "tables", "dimensions")
SCHEMA = pa.schema(
    {"run_id": pa.string(), "recorded_at": pa.timestamp("us", "UTC"), "stage": pa.string()}
    | {"event_date": pa.date32(), "status": pa.string(), "seconds": pa.float64()}
    | dict.fromkeys(["rows_in", "rows_out", "duplicates", "rejected", "keys_unmatched"], pa.int64())
    | dict.fromkeys(["clicks_in", "clicks_rejected", "clicks_unmatched"], pa.int64())
    | dict.fromkeys(["error", "fingerprint", "model_id", *JSON_COLUMNS], pa.string())
)
COPY = f"{CACHE}/runs.parquet"  # a cache of `runs`, which can be read without Spark
Row = dict[str, Any]  # values by column of `runs`, with JSON decoded


class Record(NamedTuple):
    """The latest successful build of one day of one stage."""

    fingerprint: str
    rows: int
    basis: dict[str, str]  # the fingerprint's parts: its settings, and each stage that it read
    ended: datetime
    details: Row  # the whole row of `runs`
    is_trusted: bool = True  # false once a rebuild has begun to replace the day


def total_rows(records: Mapping[date, Record], days: Collection[date] | None = None) -> int:
    """Add up the rows that were built for these days, or for all of them."""
    return sum(record.rows for day, record in records.items() if days is None or day in days)


def encoded_json(row: Row) -> Row:
    return {name: to_json(row[name]).decode() if row.get(name) else None for name in JSON_COLUMNS}


class Ledger:
    """`runs` only grows. Replaying its rows in order gives the present state of each day."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.rows: list[Row] = []
        self.records: dict[str, dict[date, Record]] = defaultdict(dict)  # by stage and day
        self.errors: dict[tuple[str, date], str] = {}  # where the latest attempt failed
        self.pending: list[Row] = []  # rows that count already, and that `flush` will write
        self.stored = SCHEMA.empty_table()  # the rows of `runs` at `version`, as they are stored
        self.version, self.latest = -1, datetime.fromtimestamp(0, UTC)
        self.refresh()

    def refresh(self) -> None:
        """Take in what other runs have recorded since this one last looked."""
        if (version := self.warehouse.version("runs")) != self.version:
            self.stored = self._read(version).sort_by("recorded_at")
            for row in self.stored.filter(pc.field("recorded_at") > self.latest).to_pylist():
                self._replay(row)
            self.version = version

    def assume(self, stage: str, days: Collection[date], status: str, **columns: object) -> None:
        """Give the days a status in memory only, so that planning writes nothing."""
        for day in list(days):
            self.pending.append({"stage": stage, "event_date": day, "status": status, **columns})
            self._replay(self.pending[-1])

    def flush(self) -> None:
        """Write the rows that were assumed."""
        rows, self.pending = self.pending, []
        self.append(rows)

    def mark(self, stage: str, days: Collection[date], status: str, **columns: object) -> None:
        """Write a row with this status for each of the days."""
        self.append([{"stage": stage, "event_date": d, "status": status, **columns} for d in days])

    def append(self, rows: list[Row]) -> None:
        if not rows:
            return
        with self.warehouse.writing("runs"):
            self.refresh()
            # Rows are replayed by this time, so it must rise whatever a machine's clock says.
            now = max(datetime.now(UTC), self.latest + timedelta(microseconds=1))
            stamp = {"run_id": self.warehouse.locks.run_id, "recorded_at": now}
            rows = [row | stamp | encoded_json(row) for row in rows]
            self.warehouse.append("runs", small_frame(self.warehouse.spark, rows, SCHEMA))
            self.version = self.warehouse.version("runs")
            self._save_copy(pa.Table.from_pylist(rows, SCHEMA))
        for row in rows:
            self._replay(row)

    def _read(self, version: int) -> pa.Table:
        """Return the rows of `runs`: from the copy if that is of this version, or else by Spark."""
        if storage.exists(location := self.warehouse.path(COPY)):
            copy = storage.read_parquet(location)
            if copy.schema.metadata[b"stamp"].decode() == self.warehouse.stamp("runs", version):
                return copy
        rows = self.warehouse.read("runs", version).toArrow()
        return pa.Table.from_pylist(rows.to_pylist(), SCHEMA)

    def _save_copy(self, appended: pa.Table) -> None:
        self.stored = pa.concat_tables([self.stored, appended])
        stamp = {"stamp": self.warehouse.stamp("runs", self.version)}
        storage.write_parquet(self.warehouse.path(COPY), self.stored.replace_schema_metadata(stamp))

    def _replay(self, row: Row) -> None:
        row = row | {name: json.loads(row.get(name) or "{}") for name in JSON_COLUMNS}
        stage, day, status = row["stage"], row["event_date"], row["status"]
        records = self.records[stage]
        self.rows.append(row)
        self.latest = row.get("recorded_at", self.latest)
        if status == SUCCEEDED and day:
            records[day] = Record(
                row["fingerprint"], row["rows_out"], row["basis"], row["recorded_at"], row
            )
            self.errors.pop((stage, day), None)
        elif status == FAILED:
            self.errors[stage, day] = row["error"]
        elif status == INVALIDATED and day in records:
            records[day] = records[day]._replace(is_trusted=False)
        elif status == DROPPED:
            records.pop(day, None)
