"""The `runs` table: what was built, from what, and what failed."""

import json
import uuid
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime
from typing import NamedTuple

import pyarrow as pa

from pipelines.tables import Warehouse

SUCCEEDED, FAILED = "succeeded", "failed"
INVALIDATED = "invalidated"  # the day is about to be replaced, so it can no longer be trusted
DROPPED = "dropped"  # the day's rows are gone

SCHEMA = pa.schema(
    {
        "run_id": pa.string(),
        "recorded_at": pa.timestamp("us", "UTC"),
        "stage": pa.string(),
        "event_date": pa.date32(),
        "status": pa.string(),
        "rows_in": pa.int64(),
        "rows_out": pa.int64(),
        "duplicates": pa.int64(),
        "rejected": pa.int64(),
        "seconds": pa.float64(),
        "error": pa.string(),
        "fingerprint": pa.string(),
        "sources": pa.string(),
    }
)


class Sources(NamedTuple):
    """What a day's events came from."""

    rows: dict[str, dict[str, int]]  # by log and day, then by file
    meaning: str  # a fingerprint of the roles and the time zone


class Outcome(NamedTuple):
    rows_in: int
    rows_out: int
    duplicates: int | None = None
    rejected: int | None = None
    sources: Sources | None = None


class Built(NamedTuple):
    fingerprint: str
    rows: int
    sources: Sources | None
    trusted: bool = True


class Ledger:
    """Append-only. A day's latest rows say whether it is built, and from what."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, self.run_id = warehouse, uuid.uuid4().hex
        self.built: dict[tuple[str, date], Built] = {}
        if warehouse.exists("runs"):
            self._replay(warehouse.read("runs").toArrow().sort_by("recorded_at").to_pylist())

    def days(self, stage: str) -> dict[date, Built]:
        return {day: built for (name, day), built in self.built.items() if name == stage}

    def rows_out(self, stage: str, days: Collection[date]) -> int:
        return sum(self.built[stage, day].rows for day in days if (stage, day) in self.built)

    def is_fresh(self, stage: str, day: date, fingerprint: str) -> bool:
        built = self.built.get((stage, day))
        return built is not None and built.trusted and built.fingerprint == fingerprint

    def mark(self, stage: str, days: Collection[date], status: str, **facts: object) -> None:
        self._append([{"event_date": day, **facts} for day in days], stage, status)

    def succeed(
        self,
        stage: str,
        outcomes: Mapping[date, Outcome] | Mapping[None, Outcome],
        fingerprints: Mapping[date, str],
        seconds: float,
    ) -> None:
        """Days that were built together share the time equally."""
        rows = [
            outcome._asdict()
            | {
                "event_date": day,
                "seconds": seconds / len(outcomes),
                "fingerprint": day and fingerprints[day],
                "sources": outcome.sources and json.dumps(outcome.sources._asdict()),
            }
            for day, outcome in outcomes.items()
        ]
        self._append(rows, stage, SUCCEEDED)

    def _append(self, rows: list[dict], stage: str, status: str) -> None:
        if rows:
            now = datetime.now(UTC)
            shared = {"run_id": self.run_id, "recorded_at": now, "stage": stage, "status": status}
            rows = [row | shared for row in rows]
            self.warehouse.append("runs", self.warehouse.frame(rows, SCHEMA))
            self._replay(rows)

    def _replay(self, rows: list[dict]) -> None:
        for row in rows:
            key = row["stage"], row["event_date"]
            if row["status"] == SUCCEEDED and row["event_date"]:
                sources = row["sources"] and Sources(**json.loads(row["sources"]))
                self.built[key] = Built(row["fingerprint"], row["rows_out"], sources)
            elif row["status"] == INVALIDATED and key in self.built:
                self.built[key] = self.built[key]._replace(trusted=False)
            elif row["status"] == DROPPED:
                self.built.pop(key, None)
