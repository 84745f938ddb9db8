"""What a stage declares, and what it is handed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import DataFrame

from pipelines.config import Config
from pipelines.console import Report
from pipelines.ingest.index import LogIndex
from pipelines.ledger import Ledger, Outcome
from pipelines.tables import Warehouse, on_days


@dataclass(frozen=True)
class Job:
    """One stage's work on some days."""

    config: Config
    warehouse: Warehouse
    index: LogIndex
    ledger: Ledger
    days: Mapping[date, str]  # each day to build, with its fingerprint
    inputs: Mapping[str, Mapping[date, str]]  # likewise, for each stage that this one reads
    report: Report

    def read(self, table: str, stage: str, version: int | None = None) -> DataFrame:
        """The days of `stage`'s table that this job declared that it reads."""
        return self.warehouse.read(table, version).where(on_days(self.inputs[stage]))

    def window(self, day: date) -> list[date]:
        """The days that the day's model trains on."""
        return span(day, -self.config.train.window_days, -1)


@dataclass(frozen=True)
class Stage:
    name: str
    writes: tuple[str, ...]
    # For each earlier stage, the days that day D reads: from D + first to D + last, both included.
    reads: Callable[[Config], Mapping[str, tuple[int, int]]]
    # The settings, and the files other than the log, that its output depends on.
    depends_on: Callable[[Config], object]
    # True: it has a row for each event. False: it sums up earlier days, and needs no log of D.
    follows_events: bool
    build: Callable[[Job], dict[date, Outcome]]
    applies: Callable[[Config], bool] = lambda config: True


def span(day: date, first: int, last: int) -> list[date]:
    """From `day + first` to `day + last`, both included."""
    return [day + timedelta(offset) for offset in range(first, last + 1)]


def listed(days: Collection[date]) -> str:
    return f"{min(days)} to {max(days)}" if len(days) > 1 else str(min(days))
