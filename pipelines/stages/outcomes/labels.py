"""Give impressions their outcomes as far as those are known, for training and for evaluation."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dib_model.batch import OutcomeTotals
from pipelines.config import Config
from pipelines.io.frames import broadcast_if_small, materialize
from pipelines.runtime.console import say
from pipelines.runtime.days import stretches
from pipelines.runtime.errors import DibError
from pipelines.stages.evaluate.slices import exact_sum
from pipelines.stages.outcomes.arrivals import Arrivals, arrivals_of
from pipelines.stages.outcomes.settings import log_owner
from pipelines.stages.outcomes.values import WEIGHT


def hour_of(time: str) -> Column:
    return F.floor(F.unix_seconds(time) / 3600)


@dataclass(frozen=True)
class Labels:
    values: DataFrame  # the `value` for each `shown_date`, `event_id` and `outcome`
    size: int  # its number of rows
    arrivals: Mapping[str, Arrivals | None]  # by outcome
    mean_weight: float

    def added_to(self, rows: DataFrame) -> DataFrame:
        """Add `_log_weight`, and for the n-th outcome `_outcomes<n>` and `_maturity<n>`."""
        names = {f"_outcomes{n}": name for n, name in enumerate(self.arrivals)} | {WEIGHT: WEIGHT}
        by_event = self.values.groupBy(F.col("shown_date").alias("event_date"), "event_id").agg(
            *(
                F.max(F.when(F.col("outcome") == name, F.col("value"))).alias(column)
                for column, name in names.items()
            )
        )
        rows = rows.join(
            broadcast_if_small(by_event, self.size), ["event_date", "event_id"], "left"
        )
        weight = F.coalesce(WEIGHT, F.lit(1.0)) / self.mean_weight
        columns = {"_log_weight": F.log(F.greatest(weight, F.lit(1e-30)))}
        for n, arrivals in enumerate(self.arrivals.values()):
            columns[f"_outcomes{n}"] = F.coalesce(f"_outcomes{n}", F.lit(0.0))
            columns[f"_maturity{n}"] = maturity(arrivals) if arrivals else F.lit(0.0)
        return rows.withColumns(columns).drop(WEIGHT)


def maturity(arrivals: Arrivals) -> Column:
    """Return the share of an impression's outcome that has had time to arrive."""
    share = F.lit(1.0)
    if arrivals.last_hour:
        age = F.least(arrivals.last_hour - hour_of("event_time"), F.lit(len(arrivals.shares) - 1))
        share = F.coalesce(F.get(F.lit(arrivals.shares), age.cast("int")), F.lit(0.0))
    return F.when(F.col("event_date").isin(arrivals.days), share).otherwise(0.0)


def labels_of(
    outcomes: DataFrame, rows_by_day: Mapping[date, int], config: Config, scratch: str
) -> Labels:
    """Sum up the rows of the table `outcomes`, for the impressions that `rows_by_day` counts."""
    flags = [name for name, outcome in config.outcomes.items() if outcome.kind == "flag"]
    value = F.when(F.col("outcome").isin(flags), 1.0).otherwise(exact_sum(F.col("value")))
    values = outcomes.groupBy("shown_date", "event_id", "outcome").agg(
        value.alias("value"),
        F.min("event_date").alias("day"),
        F.min(hour_of("shown_time")).alias("shown"),
        F.min(F.greatest(hour_of("outcome_time"), hour_of("shown_time"))).alias("came"),
    )
    values = materialize(values, scratch)
    cells = values.groupBy("outcome", "shown_date", "shown", "came").agg(
        F.count("*").alias("events"),
        exact_sum(F.col("value")).alias("value"),
        F.sum(F.pow("value", 2).cast("decimal(38,8)")).cast("double").alias("squares"),
        F.min("day").alias("first_day"),
        F.max("day").alias("last_day"),
    )
    table: pd.DataFrame = cells.toArrow().to_pandas()
    table = table.sort_values(["outcome", "shown_date", "shown", "came"])
    arrivals = {
        name: arrivals_of(
            table[table.outcome == name], rows_by_day, bool(log_owner(config.outcomes, name))
        )
        for name in config.outcomes
    }
    weights = table[(table.outcome == WEIGHT) & table.shown_date.isin(rows_by_day)]
    mean_weight = 1 + (weights.value.sum() - weights.events.sum()) / sum(rows_by_day.values())
    return Labels(values, int(table.events.sum()), arrivals, max(float(mean_weight), 1e-30))


def checked_totals(labels: Labels, days: Collection[date]) -> list[OutcomeTotals]:
    """Return each outcome's totals for training. Say which days lack it, and refuse if all do."""
    totals = []
    for name, arrivals in labels.arrivals.items():
        if not arrivals:
            raise DibError(
                f"outcomes.{name}: no impression of {stretches(days)} has one, so there is nothing "
                "to learn; check its value, or leave it out until the log has it"
            )
        if lacking := set(days) - set(arrivals.days):
            say(f"  {name} is not learned from {stretches(lacking)}, where none is logged")
        totals.append(arrivals.totals)
    return totals
