"""The public Python API of dib, which docs/python.md describes.

All other packages may change without notice.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path

import pandas as pd
from pyspark.sql import DataFrame

from pipelines import nightly
from pipelines.config import load_config
from pipelines.io.frames import on_days
from pipelines.io.warehouse import open_warehouse
from pipelines.runtime.errors import DibError, suggest
from pipelines.runtime.session import settings_restored
from pipelines.tools.experiments.abtest import Readout, abtest
from pipelines.tools.experiments.compare import compare, needs_lists
from pipelines.tools.experiments.contenders import contender
from pipelines.tools.experiments.workbench import workbench
from pipelines.tools.operations.backfill import backfill

__all__ = ["DibError", "Project"]

Day = date | str


def as_date(day: Day) -> date:
    """Return the date of a date, a timestamp or ISO text. Any time of day is dropped."""
    try:
        return date.fromisoformat(str(day)[:10])
    except ValueError:
        raise DibError(f"{day!r} is not a day, such as 2026-03-08") from None


class Project:
    """A config and its warehouse.

    Each method does what the command of the same name does, and leaves the settings of the caller's
    Spark session as it found them.
    """

    def __init__(self, conf: str | Path, *overrides: str) -> None:
        """Load the config file `conf`. Each override sets one key, as in `train.seed=1`."""
        self.config = load_config(conf, overrides)

    @settings_restored()
    def run(self, day: Day) -> None:
        """Run the nightly pipeline for `day`, building whatever is missing or stale."""
        nightly.run(self.config, as_date(day))

    @settings_restored()
    def backfill(self, first: Day, last: Day) -> None:
        """Build the days from `first` to `last`, both included."""
        backfill(self.config, as_date(first), as_date(last))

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
