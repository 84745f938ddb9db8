"""What a stage declares, what it is given, and what it gives back.

A stage never writes to the warehouse. It returns an `Output`, which the engine audits and writes.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from pipelines.config import Config
from pipelines.engine.ledger import Record, Row
from pipelines.engine.serving import ModelKey
from pipelines.runtime.console import Report


@dataclass(frozen=True)
class Inputs:
    """What a stage has declared that it reads, for the days that it is to build."""

    days: Mapping[date, str]  # each day to build, with the fingerprint that it will have
    table: Callable[[str], DataFrame]  # opens an earlier stage's table, cut to the declared days
    versions: Callable[[str], int]  # gives the Delta version of such a table
    records: Mapping[str, Mapping[date, Record]]  # what `runs` says of those days, by stage
    source: Any = None  # the index of the log, which the engine only passes on
    model: ModelKey | None = None  # the one that serves the day; for training, the previous one
    dimensions: Any = None  # the index of the dimensions, which is likewise only passed on
    outcome_logs: Any = None  # and so is that of the outcomes' own logs
    # The records of the day's published output that is to stay as it was served, by stage.
    published: Mapping[str, Record] = field(default_factory=dict)

    @property
    def day(self) -> date:
        """The only day, for a stage that builds one at a time."""
        (day,) = self.days
        return day


@dataclass(frozen=True)
class Workspace:
    """Where a stage may keep working files, and report its progress."""

    spark: SparkSession
    scratch: str  # a folder that is removed when the stage ends
    report: Report = lambda doing, share: None
    # Gives a folder of that name which outlives a killed run, and is removed after a success.
    checkpoints: Callable[[str], str] = str
    # A folder that all runs share, for small results that can be computed again if they are gone.
    cache: str | None = None


@dataclass(frozen=True)
class History:
    """What an audit may compare new output with: all that the warehouse holds, read-only."""

    table: Callable[[str, Collection[date]], DataFrame]  # opens some days of a table
    records: Mapping[str, Mapping[date, Record]]
    failed: Collection[tuple[str, date]]  # the stages and days whose latest attempt failed
    is_current: Callable[[str, date], bool]  # whether a stage's day is built and up to date
    in_service: Callable[[date, Collection[str]], ModelKey | None]  # as in `Models`


@dataclass(frozen=True)
class Output:
    tables: Mapping[str, DataFrame]
    # For each day, its columns of `runs`. Without `rows_out`, the first table's rows are counted.
    outcomes: Mapping[date, Row]
    # Gives the reasons not to write this output. Any one fails the stage.
    audit: Callable[[History], Iterable[str]] = lambda history: ()
    # The rows that the tables' new ones replace, as a SQL condition. By default, the days' rows.
    replaces: str | None = None
    # Files to copy into the warehouse first, in this order: the draft of each final location.
    files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    name: str
    version: int  # raise it when the same inputs give other output, to have its days rebuilt
    writes: tuple[str, ...]  # the tables that it always writes
    # For each earlier stage, the days that day D reads: from D + first to D + last, both included.
    # Of the stage that trains, (0, 0) is the model that serves D, and (-1, -1) the previous one.
    # The stage that reads no other is the source, whose days are those of the log.
    reads: Callable[[Config], Mapping[str, tuple[int, int]]]
    build: Callable[[Config, Inputs, Workspace], Output]
    # The settings, and the files other than the log, that its output depends on. It is given a
    # hash of what each dimension holds for the day.
    depends_on: Callable[[Config, Sequence[int]], object] = lambda config, dimension_hashes: None
    # The settings that matter to some days only. They count if this gives anything for the day.
    depends_on_day: Callable[[Config, date], object] = lambda config, day: None
    settings_name: str = "the settings"  # those two in words, for `dib status`
    applies: Callable[[Config], bool] = lambda config: True
    needs: str = ""  # what it takes to apply, in words
    # True if it works on the events of day D. False if it sums up earlier days, and needs no log.
    follows_events: bool = False
    uses_model: bool = False  # then it needs a model for the day, and builds one day at a time
    is_daily: bool = False  # then it builds one day at a time, though it uses no model
    trains: bool = False  # true of the one stage that makes models
    publishes: bool = False  # then consumers serve its output, so a nightly run never replaces it
    keeps_rows: bool = False  # then it may read what it has stored for the days that it builds
    # If true, a column may change its type. Other days are then dropped, and rebuilt when needed.
    may_retype: bool = False
