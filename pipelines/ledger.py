"""The `runs` table: what was built, from what, and what failed."""

import json
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
from pydantic_core import to_json
from pyspark.sql import functions as F

from pipelines.fingerprint import ModelKey, Slot
from pipelines.tables import Warehouse

SUCCEEDED, FAILED = "succeeded", "failed"
INVALIDATED = "invalidated"  # the day is about to be replaced, so it can no longer be trusted
DROPPED = "dropped"  # the day's rows are gone
WITHDRAWN = "withdrawn"  # the day's model was rolled back, and `model_id` serves in its place
PINNED = (
    "pinned"  # `model_id` serves for whatever that day trains with those settings; null lifts it
)
PUBLISHING = ("score", "recommend")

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
        "basis": pa.string(),
        "model_id": pa.string(),
        "clicks_in": pa.int64(),
        "clicks_rejected": pa.int64(),
        "clicks_unmatched": pa.int64(),
        "keys_unmatched": pa.int64(),
        "left_out": pa.string(),
        "filled": pa.string(),
    }
)


class Sources(NamedTuple):
    """What a day's events came from."""

    rows: dict[str, dict[str, int]]  # by log and day, then by file
    meaning: str  # a fingerprint of the roles and the time zone
    content: dict[str, int] | None = None  # a hash of the rows, by log and day


class Filled(NamedTuple):
    """What a dimension's column held for a day's events."""

    share: float  # of the events that have the dimension's key, those that got a value
    values: int  # roughly how many distinct ones


class Outcome(NamedTuple):
    rows_in: int
    rows_out: int
    duplicates: int | None = None
    rejected: int | None = None
    sources: Sources | None = None
    model_id: str | None = None
    clicks_in: int | None = None  # the day's rows of `log.clicks`
    clicks_rejected: int | None = None
    clicks_unmatched: int | None = None  # good clicks that found no impression
    keys_unmatched: int | None = None  # events whose key is not in a dimension
    left_out: Mapping[date, str] | None = None  # the window's days that were not counted, and why
    filled: Mapping[str, Filled] | None = None  # by the name of a dimension's column


class Built(NamedTuple):
    fingerprint: str
    rows: int
    sources: Sources | None
    basis: dict[str, str]  # the fingerprint's parts: of its settings, and of each stage it read
    model: ModelKey | None  # whose output it is
    ended: datetime
    trusted: bool = True
    left_out: Mapping[date, str] = {}  # as in `Outcome`
    filled: Mapping[str, Filled] = {}


class Trained(NamedTuple):
    began: datetime
    settings: str | None  # a fingerprint; None where an earlier dib did not record it


class Ledger:
    """Append-only. A day's latest rows say whether it is built, and from what."""

    def __init__(self, warehouse: Warehouse, is_dry: bool = False) -> None:
        """One that `is_dry` keeps new rows to itself."""
        self.warehouse, self.is_dry = warehouse, is_dry
        self.built: dict[tuple[str, date], Built] = {}
        self.errors: dict[tuple[str, date], str] = {}  # where the latest attempt failed
        self.replacements: dict[ModelKey, ModelKey] = {}  # of the models that were rolled back
        self.published: list[tuple[date, ModelKey]] = []  # all that ever were, in order
        self.pins: dict[Slot, ModelKey] = {}
        self.trained: dict[ModelKey, Trained] = {}
        self.version, self.latest = -1, datetime.fromtimestamp(0, UTC)
        self.refresh()

    def refresh(self) -> None:
        """Take in what other runs have recorded."""
        if (version := self.warehouse.version("runs")) != self.version:
            new = self.warehouse.read("runs").where(F.col("recorded_at") > self.latest)
            self._replay(new.toArrow().sort_by("recorded_at").to_pylist())
            self.version = version

    def detach(self, warehouse: Warehouse) -> None:
        """From now on describe `warehouse`, which has no `runs`, and keep new rows in memory."""
        self.warehouse, self.is_dry, self.version = warehouse, True, warehouse.version("runs")

    def days(self, stage: str) -> dict[date, Built]:
        return {day: built for (name, day), built in self.built.items() if name == stage}

    def rows_out(self, stage: str, days: Collection[date]) -> int:
        return sum(self.built[stage, day].rows for day in days if (stage, day) in self.built)

    def is_fresh(self, stage: str, day: date, fingerprint: str) -> bool:
        built = self.built.get((stage, day))
        return built is not None and built.trusted and built.fingerprint == fingerprint

    def serving(self, stages: Collection[str] = PUBLISHING) -> dict[date, ModelKey]:
        """For each day, the model whose output was published last."""
        in_order = sorted(self.built.items(), key=lambda pair: pair[1].ended)
        return {day: b.model for (stage, day), b in in_order if stage in stages and b.model}

    def in_service(self, day: date, stages: Collection[str] = PUBLISHING) -> ModelKey | None:
        """The model behind the latest output dated `day` or earlier."""
        earlier = {dated: model for dated, model in self.serving(stages).items() if dated <= day}
        return earlier[max(earlier)] if earlier else None

    def mark(self, stage: str, days: Collection[date], status: str, **facts: object) -> None:
        self._append([{"event_date": day, **facts} for day in days], stage, status)

    def pin(self, pins: Mapping[Slot, ModelKey | None]) -> None:
        rows = [
            {"event_date": day, "fingerprint": settings, "model_id": model and model.model_id}
            for (day, settings), model in pins.items()
        ]
        self._append(rows, "train", PINNED)

    def withdraw(self, model: ModelKey, replacement: ModelKey) -> None:
        """A replacement that was itself withdrawn is so no longer."""
        facts = {"fingerprint": model.fingerprint, "model_id": replacement.model_id}
        self.mark("train", [model.day], WITHDRAWN, **facts)

    def succeed(
        self,
        stage: str,
        outcomes: Mapping[date, Outcome] | Mapping[None, Outcome],
        fingerprints: Mapping[date, str],
        bases: Mapping[date, Mapping[str, str]],
        seconds: float,
    ) -> None:
        """Days that were built together share the time equally."""
        rows = [
            outcome._asdict()
            | {
                "event_date": day,
                "seconds": seconds / len(outcomes),
                "fingerprint": day and fingerprints[day],
                "basis": day and json.dumps(bases[day]),
                "sources": outcome.sources and json.dumps(outcome.sources._asdict()),
                "left_out": to_json(outcome.left_out).decode() if outcome.left_out else None,
                "filled": json.dumps(outcome.filled) if outcome.filled else None,
            }
            for day, outcome in outcomes.items()
        ]
        self._append(rows, stage, SUCCEEDED)

    def _append(self, rows: list[dict], stage: str, status: str) -> None:
        def stamped() -> list[dict]:
            # Rows are replayed by this time, so it must rise whatever a machine's clock says.
            now = max(datetime.now(UTC), self.latest + timedelta(microseconds=1))
            shared = {"run_id": self.warehouse.claims.run_id, "recorded_at": now}
            return [row | shared | {"stage": stage, "status": status} for row in rows]

        if self.is_dry:
            self._replay(stamped())
        elif rows:
            with self.warehouse.writing("runs"):
                self.refresh()
                self.warehouse.append("runs", self.warehouse.frame(rows := stamped(), SCHEMA))
                self._replay(rows)
                self.version = self.warehouse.version("runs")

    def _replay(self, rows: list[dict]) -> None:
        for row in rows:
            key = row["stage"], row["event_date"]
            self.latest, status = row["recorded_at"], row["status"]
            if status == SUCCEEDED and row["event_date"]:
                self.built[key] = built = self._built(row)
                self.errors.pop(key, None)
                if built.model and row["stage"] in PUBLISHING:
                    self.published.append((row["event_date"], built.model))
                if row["stage"] == "train":
                    began = built.ended - timedelta(seconds=row["seconds"])
                    model = ModelKey(row["event_date"], built.fingerprint)
                    self.trained[model] = Trained(began, built.basis.get("settings"))
            elif status == FAILED:
                self.errors[key] = row["error"]
            elif status == INVALIDATED and key in self.built:
                self.built[key] = self.built[key]._replace(trusted=False)
            elif status == DROPPED:
                self.built.pop(key, None)
            elif status == PINNED:
                self.pins.pop(slot := Slot(row["event_date"], row["fingerprint"]), None)
                if row["model_id"]:
                    self.pins[slot] = ModelKey.of(row["model_id"])
            elif status == WITHDRAWN:
                replacement = ModelKey.of(row["model_id"])
                self.replacements[ModelKey(row["event_date"], row["fingerprint"])] = replacement
                self.replacements.pop(replacement, None)

    def _built(self, row: dict) -> Built:
        day, ended = row["event_date"], row["recorded_at"]
        model = ModelKey.of(row["model_id"]) if row.get("model_id") else None
        if not model and row["stage"] in PUBLISHING and ("train", day) in self.built:
            # A row from before that column: every day was served by its own model.
            model = ModelKey(day, self.built["train", day].fingerprint)
        left_out, filled = (json.loads(row.get(name) or "{}") for name in ("left_out", "filled"))
        return Built(
            row["fingerprint"],
            row["rows_out"],
            row["sources"] and Sources(**json.loads(row["sources"])),
            json.loads(row.get("basis") or "{}"),
            model,
            ended,
            left_out={date.fromisoformat(other): why for other, why in left_out.items()},
            filled={name: Filled(*held) for name, held in filled.items()},
        )
