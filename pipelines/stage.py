"""What a stage declares, and what it is handed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby

from pyspark.sql import DataFrame

from pipelines.config import Config
from pipelines.config.section import MAX_DAYS
from pipelines.console import Report
from pipelines.errors import DibError
from pipelines.fingerprint import ModelKey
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
    scratch: str  # a folder that lasts as long as the job
    is_current: Callable[[str, date], bool]  # whether a stage's day is built and up to date
    # Those of `score` and `recommend` whose output for the day is published, and is to stay.
    published: Collection[str] = ()

    @property
    def day(self) -> date:
        """Of a stage that `uses_model`."""
        (day,) = self.days
        return day

    @property
    def model(self) -> ModelKey | None:
        """The model that serves the day; for training, the one to start from."""
        return next(map(ModelKey._make, self.inputs.get("train", {}).items()), None)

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
    # Of `train`, day D means the model that serves D, and the day before it the previous model.
    reads: Callable[[Config], Mapping[str, tuple[int, int]]]
    # The settings, and the files other than the log, that its output depends on. It is given a
    # hash of what each dimension holds for the day.
    depends_on: Callable[[Config, Sequence[int]], object]
    # True: it has a row for each event. False: it sums up earlier days, and needs no log of D.
    follows_events: bool
    build: Callable[[Job], dict[date, Outcome]]
    applies: Callable[[Config], bool] = lambda config: True
    uses_model: bool = False  # then a job is one day; otherwise it is many
    settings: str = "the settings"  # `depends_on`, in words
    # The settings that matter to some days only. They count if this gives anything for the day.
    depends_on_day: Callable[[Config, date], object] = lambda config, day: None


def span(day: date, first: int, last: int) -> list[date]:
    """From `day + first` to `day + last`, both included."""
    return [day + timedelta(offset) for offset in range(first, last + 1)]


def days_between(first: date, last: date) -> list[date]:
    """The days that `--from` and `--to` name."""
    if first > last:
        raise DibError(f"--from {first} is after --to {last}")
    if (last - first).days >= MAX_DAYS:
        raise DibError(f"--from and --to may span {MAX_DAYS:,} days at most")
    return span(first, 0, (last - first).days)


def listed(days: Collection[date]) -> str:
    return f"{min(days)} to {max(days)}" if len(days) > 1 else str(min(days))


def stretches(days: Collection[date]) -> str:
    """Like `listed`, showing any gaps."""
    unbroken = groupby(enumerate(sorted(days)), lambda pair: pair[1] - timedelta(pair[0]))
    return ", ".join(listed([day for _, day in stretch]) for _, stretch in unbroken)


def day_claims(days: Mapping[str, Collection[date]]) -> list[str]:
    """The names by which a run claims those days of each stage."""
    return [f"{stage} of {day}" for stage, own in days.items() for day in own]


def whole_claim(stage: str) -> str:
    """Read by all who read a day of the stage, and written to drop every day."""
    return f"all {stage}"


def claimed_days(names: Collection[str]) -> dict[str, list[date]]:
    found: dict[str, list[date]] = {}
    for stage, is_day, day in (name.partition(" of ") for name in sorted(names)):
        if is_day:
            found.setdefault(stage, []).append(date.fromisoformat(day))
    return found
