"""The public Python API of dib, which docs/python.md describes.

All other packages may change without notice.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Self

import pandas as pd
from pyspark.sql import DataFrame

from pipelines import nightly
from pipelines.config import load_config
from pipelines.io.frames import on_days
from pipelines.io.outside import source_at
from pipelines.io.warehouse import open_warehouse
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError, suggest
from pipelines.runtime.session import settings_restored
from pipelines.stages import SUMMARIES
from pipelines.tools.experiments.abtest import Readout, abtest
from pipelines.tools.experiments.compare import compare, needs_lists
from pipelines.tools.experiments.contenders import contender
from pipelines.tools.experiments.workbench import workbench
from pipelines.tools.operations.backfill import backfill
from pipelines.tools.operations.maintain import WEEK_HOURS, maintain
from pipelines.tools.operations.predict import predict
from pipelines.tools.operations.rollback import rollback
from pipelines.tools.operations.status import status

__all__ = ["DibError", "Project"]

Day = date | str


def as_date(day: Day) -> date:
    """Return the date of a date, a timestamp or ISO text. Any time of day is dropped."""
    try:
        return date.fromisoformat(str(day)[:10])
    except ValueError:
        raise DibError(f"{day!r} is not a day, such as 2026-03-08") from None


def stage_named(name: str | None) -> str | None:
    if name and name not in SUMMARIES:
        raise DibError(f"there is no stage {name!r}; {suggest(name, SUMMARIES)}")
    return name


class Project:
    """A config and its warehouse.

    Each method does what the command of the same name does, and leaves the settings of the caller's
    Spark session as it found them.
    """

    def __init__(self, conf: str | Path, *overrides: str) -> None:
        """Load the config file `conf`. Each override sets one key, as in `train.seed=1`."""
        self.conf, self.overrides = Path(conf), overrides
        self.config = load_config(conf, overrides)

    @classmethod
    @settings_restored()
    def init(
        cls,
        log: str | Path,
        *dimensions: str | Path,
        out: str | Path = "dib.yaml",
        keys: Sequence[str] = (),
        **roles: str,
    ) -> Self:
        """Propose a config for these files, write it to `out`, and return its project.

        `roles` and `keys` overrule the guesses, as in `label="rating > 3"`.
        """
        from pipelines.tools.onboarding.init import init

        first, *others = (source_at(str(path)) for path in (log, *dimensions))
        say(init(first, others, roles, keys, Path(out)))
        return cls(out)

    @settings_restored()
    def check(self) -> list[str]:
        """Check the config against its data and this environment, and return the problems."""
        from pipelines.tools.onboarding.check import check

        return check(self.conf, self.overrides, say)

    @settings_restored()
    def run(self, day: Day, until: str | None = None, force: bool = False) -> None:
        """Build whatever `day` lacks, of all stages or as the command of the stage `until` does."""
        nightly.run(self.config, as_date(day), stage_named(until), force)

    @settings_restored()
    def backfill(
        self, first: Day, last: Day, until: str | None = None, force: bool = False
    ) -> None:
        """Build the days from `first` to `last`, both included."""
        backfill(self.config, as_date(first), as_date(last), stage_named(until), force)

    @settings_restored()
    def predict(self, day: Day, input: str | Path, output: str | Path) -> int:
        """Score the rows of `input` into the Delta table `output`, and return their number."""
        return predict(self.config, as_date(day), str(input), str(output))

    @settings_restored()
    def status(self, first: Day | None = None, last: Day | None = None) -> pd.DataFrame:
        """Return the `state` of each `stage` and `day`, and `why` it is not ok."""
        days = (as_date(day) if day else None for day in (first, last))
        states = status(self.config, next(days), next(days)).states
        rows = [(name, day, *state) for name in states for day, state in states[name].items()]
        return pd.DataFrame(rows, columns=["stage", "day", "state", "why"])

    @settings_restored()
    def rollback(self, day: Day, model: str | None = None) -> None:
        """Take the model of `day` out of service, for `model` or else the one before it."""
        rollback(self.config, as_date(day), model)

    @settings_restored()
    def maintain(self, keep_hours: int = WEEK_HOURS) -> None:
        """Compact and vacuum the tables, and remove what killed runs left behind."""
        if not 0 <= keep_hours <= WEEK_HOURS:
            raise DibError(f"keep_hours must be from 0 to {WEEK_HOURS}")
        maintain(self.config, keep_hours)

    @settings_restored()
    def forget(self, users: Iterable[str | int]) -> int:
        """Erase these users from the warehouse for good, and return how many of them had rows."""
        from pipelines.tools.forgetting.forget import forget

        return forget(self.config, [users] if isinstance(users, str | int) else users)

    @settings_restored()
    def tune(self, day: Day, out: str | Path, trials: int = 30) -> Project:
        """Search for training settings, write them to `out`, and return that config's project."""
        from pipelines.tools.experiments.tune import tune_into

        tune_into(self.config, self.conf, as_date(day), trials, Path(out))
        return Project(out)

    @settings_restored()
    def table(self, name: str, day: Day | None = None) -> DataFrame:
        """Return a table of the warehouse, or one day of it, as a Spark DataFrame."""
        warehouse = open_warehouse(self.config)
        if name not in (tables := warehouse.tables()):
            raise DibError(f"the warehouse has no table {name!r}; {suggest(name, tables)}")
        return warehouse.read(name).where(on_days([as_date(day)]) if day else "true")

    @settings_restored()
    def compare(
        self,
        day: Day,
        methods: Sequence[str],
        baseline: str = "plain",
        metrics: Sequence[str] = (),
        seeds: int = 5,
        trials: int = 0,
    ) -> pd.DataFrame:
        """Compare `methods` with `baseline` on `day`, and return the new rows of `comparisons`.

        Each method is tuned for `trials` trials and then trained with `seeds` seeds. If `metrics`
        names a metric of top-K lists, the lists are made and evaluated too.
        """
        if seeds < 2:
            raise DibError("an interval needs two seeds or more")
        config = self.config
        contenders = {n: contender(config, config.train.backbone, n) for n in [baseline, *methods]}
        lists = needs_lists(config, contenders, metrics)
        with workbench(config, as_date(day)) as bench:
            return pd.DataFrame(compare(bench, contenders, seeds, trials, lists))

    @settings_restored()
    def abtest(
        self,
        arm: str,
        first: Day | None = None,
        last: Day | None = None,
        control: str | None = None,
        shares: Mapping[str, float] | None = None,
    ) -> Readout:
        """Return each arm's lift in click rate over the control. `arm` is a column of the log.

        The days from `first` to `last` are read, both included. `shares` is the planned split of
        users between the arms, which is even by default.
        """
        days = (as_date(day) if day else None for day in (first, last))
        return abtest(self.config, arm, next(days), next(days), control, shares)

    @settings_restored()
    def report(self, day: Day, out: str | Path | None = None) -> str:
        """Write the HTML report for `day`, and return the page's path."""
        from pipelines.tools.report.page import write_report

        return write_report(self.config, as_date(day), str(out) if out else None)

    @settings_restored()
    def export(self, day: Day, out: str | Path | None = None) -> str:
        """Export the day's model, and return the folder for `dib_serving.scorer.Scorer` to load."""
        from pipelines.tools.operations.export import export

        return export(self.config, as_date(day), str(out) if out else None)
