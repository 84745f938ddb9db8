"""Which model serves which day: the training calendar, what was published, and rollbacks.

A rollback is one fact: for a `Slot`, this model serves instead. Any other model of that slot is
thereby withdrawn.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from pipelines.engine.ledger import SUCCEEDED, Ledger, Record
from pipelines.runtime import storage
from pipelines.runtime.days import span

PINNED = "pinned"  # the status in `runs` of a rollback. A null `model_id` lifts it
WITHDRAWN = "withdrawn"  # tells readers of `runs` which model a rollback took out of service


class ModelKey(NamedTuple):
    """Names a model. The same data and settings give the same key."""

    day: date  # the first day that it serves
    fingerprint: str

    @property
    def model_id(self) -> str:
        return f"{self.day:%Y%m%d}-{self.fingerprint}"

    @staticmethod
    def of(model_id: str) -> ModelKey:
        day, _, fingerprint = model_id.partition("-")
        return ModelKey(date.fromisoformat(day), fingerprint)

    def folder(self, warehouse: str) -> str:
        return f"{warehouse}/model_files/{self.model_id}"


class Slot(NamedTuple):
    """A day's training with given settings. Late rows give a new model in the same slot."""

    day: date
    settings: str  # their fingerprint


def training_day(
    day: date, every_days: int, window_days: int, log_days: Collection[date]
) -> date | None:
    """Return the day whose training gives the model for `day`, or None if there are no rows for it.

    The calendar decides, so it does not matter which days were run, or in what order. If the day
    that is due has no earlier rows, the first one after it that has takes its place.
    """
    for candidate in span(day, -((day.toordinal() - 1) % every_days), 0):
        if any(candidate - timedelta(age) in log_days for age in range(1, window_days + 1)):
            return candidate
    return None


def model_of(record: Record) -> ModelKey:
    """Return the model behind a day of a stage that uses one."""
    return ModelKey.of(record.details["model_id"])


def stored_models(warehouse: str) -> set[ModelKey]:
    """Return the models whose files are whole, which `model.json` marks by being written last."""
    filesystem, path = storage.filesystem(f"{warehouse}/model_files")
    names = (re.search(r"/(\d{8}-[0-9a-f]+)/model\.json$", name) for name in filesystem.find(path))
    return {ModelKey.of(match[1]) for match in names if match}


@dataclass(frozen=True)
class Models:
    """What the ledger says about models."""

    ledger: Ledger
    training_stage: str
    publishing_stages: Collection[str]

    def latest_trained(self) -> dict[date, str]:
        """Return the fingerprint of each day's latest model."""
        return {day: r.fingerprint for day, r in self.ledger.records[self.training_stage].items()}

    def trainings(self) -> dict[ModelKey, dict]:
        """Return the row of `runs` of every model that was ever trained."""
        rows = self._rows([self.training_stage], SUCCEEDED)
        return {ModelKey(row["event_date"], row["fingerprint"]): row for row in rows}

    def ever_published(self) -> list[tuple[date, ModelKey]]:
        """Return each day and model whose output was ever published, the earliest first."""
        rows = self._rows(self.publishing_stages, SUCCEEDED)
        return [(row["event_date"], ModelKey.of(row["model_id"])) for row in rows]

    def serving(self, stages: Collection[str] = ()) -> dict[date, ModelKey]:
        """Return for each day the model whose output, of these stages or of any, came last."""
        records = (self.ledger.records[stage] for stage in stages or self.publishing_stages)
        dated = sorted((p for days in records for p in days.items()), key=lambda p: p[1].ended)
        return {day: model_of(record) for day, record in dated}

    def in_service(self, day: date, stages: Collection[str] = ()) -> ModelKey | None:
        """Return the model behind the latest output that is dated `day` or earlier."""
        earlier = {dated: model for dated, model in self.serving(stages).items() if dated <= day}
        return earlier[max(earlier)] if earlier else None

    def held_back(self) -> set[date]:
        """Return the days whose latest attempt to publish failed."""
        return {day for stage, day in self.ledger.errors if stage in self.publishing_stages}

    def rollbacks(self) -> dict[Slot, ModelKey]:
        rows = self._rows([self.training_stage], PINNED)
        latest = {Slot(row["event_date"], row["fingerprint"]): row["model_id"] for row in rows}
        return {slot: ModelKey.of(model_id) for slot, model_id in latest.items() if model_id}

    def slots(self) -> dict[ModelKey, Slot]:
        return {m: Slot(m.day, row["basis"]["settings"]) for m, row in self.trainings().items()}

    def withdrawn(self) -> dict[ModelKey, ModelKey]:
        """Return each model that a rollback keeps out of service, with the one in its place."""
        rollbacks = self.rollbacks()
        return {m: rollbacks[s] for m, s in self.slots().items() if rollbacks.get(s, m) != m}

    def record_rollback(self, changes: Mapping[Slot, ModelKey | None]) -> None:
        """Put each model in service for its slot. None lets the slot's own model serve again."""
        before = self.withdrawn()
        for (day, settings), model in changes.items():
            columns = {"fingerprint": settings, "model_id": model and model.model_id}
            self.ledger.assume(self.training_stage, [day], PINNED, **columns)
        for model, replacement in self.withdrawn().items() - before.items():
            columns = {"fingerprint": model.fingerprint, "model_id": replacement.model_id}
            self.ledger.assume(self.training_stage, [model.day], WITHDRAWN, **columns)
        self.ledger.flush()

    def _rows(self, stages: Collection[str], status: str) -> list[dict]:
        return [r for r in self.ledger.rows if r["stage"] in stages and r["status"] == status]
