"""A plan together with the warehouse that it is for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from typing import Any

from pyspark.sql import DataFrame

from pipelines.engine.ledger import Ledger
from pipelines.engine.plan import Plan
from pipelines.engine.serving import ModelKey, Models
from pipelines.engine.stage import History, Inputs, Stage
from pipelines.io.warehouse import Warehouse


@dataclass(frozen=True)
class Run:
    plan: Plan
    models: Models
    source: Any  # the index of the log, for `Inputs.source`
    dimensions: Any  # the index of the dimensions, for `Inputs.dimensions`
    outcome_logs: Any  # the index of the outcomes' own logs, for `Inputs.outcome_logs`
    planned_at: datetime  # the time of the latest row of `runs` that the plan has seen

    @property
    def ledger(self) -> Ledger:
        return self.models.ledger

    @property
    def warehouse(self) -> Warehouse:
        return self.ledger.warehouse

    def is_rotated(self, stage: Stage, day: date) -> bool:
        """Return whether this is a stored day of the source that the log can no longer give."""
        return day in self.plan.given.rotated_days and not stage.reads(self.plan.config)

    def is_current(self, name: str, day: date) -> bool:
        """Return whether the stage's day is built, and from what the plan would build it from."""
        stage, record = self.plan.stages[name], self.ledger.records[name].get(day)
        return self.is_rotated(stage, day) or bool(
            record
            and record.is_trusted
            and self.plan.has(stage, day)
            and record.fingerprint == self.plan.fingerprint(stage, day)
        )

    def inputs(self, days: Mapping[date, str], read: Mapping[str, Mapping[date, str]]) -> Inputs:
        """Return the inputs for building `days`, which are the days of each stage in `read`."""
        published = {n: r for (n, day), r in self.plan.given.published.items() if day in days}
        readable: dict[str, Collection[date]] = dict.fromkeys(published, days) | dict(read)
        if not read:  # the source, which may compare new rows with any that it has stored
            readable = {name: list(self.ledger.records[name]) for name in self.plan.stages}
        records = {
            name: {day: record for day, record in self.ledger.records[name].items() if day in dates}
            for name, dates in readable.items()
        }
        days_of_table = {
            table: readable[name]
            for name, by_day in records.items()
            for tables in (
                self.plan.stages[name].writes,
                *(r.details["tables"] for r in by_day.values()),
            )
            for table in tables
        }

        @cache
        def table(name: str) -> DataFrame:
            return self.warehouse.read_days(name, days_of_table[name])

        model = next(map(ModelKey._make, read.get(self.plan.trainer.name, {}).items()), None)
        return Inputs(
            days=days,
            table=table,
            versions=self.warehouse.version,
            records=records,
            source=self.source,
            model=model,
            dimensions=self.dimensions,
            outcome_logs=self.outcome_logs,
            published=published,
        )

    def history(self) -> History:
        return History(
            table=self.warehouse.read_days,
            records=self.ledger.records,
            failed=self.ledger.errors,
            is_current=self.is_current,
            in_service=self.models.in_service,
        )
