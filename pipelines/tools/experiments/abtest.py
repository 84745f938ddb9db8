"""The read-out of an A/B test: each arm's lift in click rate, and whether the split held."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from rich import box
from rich.table import Table
from rich.text import Text
from scipy.stats import chisquare

from pipelines import nightly
from pipelines.config import Config
from pipelines.io.frames import on_days
from pipelines.io.names import stored
from pipelines.io.sources.values import identifier
from pipelines.runtime.days import days_between
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled, unit
from pipelines.state import load_state
from pipelines.tools.experiments.sandbox import built_in_sandbox

MAX_ARMS = 20
CONTROL_NAMES = ("control", "baseline", "ctrl", "a", "0", "false", "off")
MISMATCH = 0.001  # the p-value below which the split is taken as broken
OVERALL = "overall"
VERDICTS = {"better": "better than", "worse": "worse than", "tie": "not told apart from"}


class Readout(NamedTuple):
    """The result of an A/B test: the lifts, and the checks of how users were assigned to arms."""

    lifts: pd.DataFrame  # day, arm, rows, click_rate, lift, low, high
    control: str
    users: dict[str, int]  # by arm
    sample_ratio_p: float
    crossed: int  # users in more than one arm
    unassigned: int  # rows with no arm, which are left out

    def findings(self) -> list[str]:
        """Return sentences on whether the split held, and on how each arm did against control."""
        split = ", ".join(f"{count:,} in {arm}" for arm, count in self.users.items())
        is_broken = self.sample_ratio_p < MISMATCH
        verdict = "MISMATCH, so trust no lift; if the split is uneven by design, give --share"
        lines = [
            f"Sample ratio: {verdict if is_broken else 'as planned'} "
            f"({split}; p = {self.sample_ratio_p:.2g})"
        ]
        if self.crossed:
            lines.append(f"{self.crossed:,} users are in more than one arm, which blurs the lift")
        if self.unassigned:
            lines.append(f"{self.unassigned:,} rows have no arm, and are left out")
        overall = self.lifts[(self.lifts.day == OVERALL) & (self.lifts.arm != self.control)]
        for row in overall.itertuples():
            lift = lift_of(row)
            lift_text = lift.spelled("+.1%") or "no lift is defined"
            lines.append(f"{row.arm} is {VERDICTS[lift.verdict]} {self.control}: {lift_text}")
        return lines

    def table(self) -> Table:
        """Return the click rate and lift of each day and arm, as a table for the console."""
        table = Table("day", "arm", "rows", "click rate", "lift (95% interval)", box=box.MARKDOWN)
        for row in self.lifts.itertuples():
            lift = lift_of(row).spelled("+.1%")
            cells = row.day, row.arm, f"{row.rows:,}", f"{row.click_rate:.4f}", lift
            table.add_row(*map(Text, cells))
        return table


def lift_of(row: NamedTuple) -> Estimate:
    """Return the lift and its interval from a row of `Readout.lifts`, with None for NaN."""
    *_, lift, low, high = (None if pd.isna(value) else value for value in row)
    return Estimate(lift, low, high)


def abtest(
    config: Config,
    arm: str,
    first: date | None = None,
    last: date | None = None,
    control: str | None = None,
    shares: Mapping[str, float] | None = None,
) -> Readout:
    """Return the read-out of the A/B test whose arms are in the log's column `arm`.

    It reads the days from `first` to `last`, both included, and by default all days. Days that are
    not yet ingested are built in a sandbox, so no production table is written.
    """
    if first and last:
        days_between(first, last)
    stages, name = nightly.leading_to("ingest", config), stored(arm)
    run = load_state(config, stages, last or date.max).new_run()
    plan, columns = run.plan, run.source.columns
    if name not in columns:
        raise DibError(f"--arm: the log has no {arm!r}; {suggest(name, columns)}")
    days = [day for day in plan.given.log_days if (first or date.min) <= day <= (last or date.max)]
    if not days:
        raise DibError(f"no rows lie between --from and --to; {nightly.coverage(plan)}")
    plan.aim_at(["ingest"], days)
    with built_in_sandbox(run, stages) as run:
        events = run.warehouse.read("events").where(on_days(days))
        value = identifier(F.col(name)) if name in events.columns else F.lit(None).cast("string")
        day = F.col("event_date").cast("string") if config.log.time else F.lit(OVERALL)
        return read_out(events.withColumns({"arm": value, "day": day}), control, shares)


def read_out(rows: DataFrame, control: str | None, shares: Mapping[str, float] | None) -> Readout:
    """Compute each arm's lift by day and overall, and test the split of users against `shares`.

    `rows` have the event columns, `arm` and `day`. The intervals come from resampling users.
    """
    assigned = rows.dropna(subset=["arm"])
    arms = sorted(row.arm for row in assigned.select("arm").distinct().take(MAX_ARMS + 1))
    if not 2 <= len(arms) <= MAX_ARMS:
        raise DibError(f"--arm: a test has 2 to {MAX_ARMS} arms, and this has {arms!r:.200}")
    control, planned = choose_control(arms, control), planned_shares(arms, shares)
    # Only identified users count, if there are any. One anonymous visitor would count as many.
    identified = assigned.dropna(subset=["user_id"])
    memberships = (
        (assigned if identified.isEmpty() else identified)
        .groupBy(unit(rows))
        .agg(F.collect_set("arm").alias("arms"))
    )
    counts = memberships.select(F.explode("arms").alias("arm"), "arms").groupBy("arm")
    is_first_of_several = (F.size("arms") > 1) & (F.col("arm") == F.array_min("arms"))
    arm_counts = sorted(counts.agg(F.count("*"), F.count_if(is_first_of_several)).collect())
    users = dict.fromkeys(arms, 0) | {arm: count for arm, count, _ in arm_counts}
    p_value = chisquare(list(users.values()), planned * sum(users.values())).pvalue

    sums = bucket_sums(assigned, {"rows": F.lit(1), "clicks": F.col("label")}, "day", "arm")
    totals = resampled(sums.unstack(["day", "arm"]))
    periods = {day: totals.xs(day, axis=1, level="day") for day in sorted(sums.index.unique("day"))}
    periods[OVERALL] = totals.T.groupby(level=[0, 2]).sum().T
    lifts = [
        row
        for day, period_totals in periods.items()
        for row in lift_rows(day, period_totals, control)
    ]
    columns = ["day", "arm", "rows", "click_rate", "lift", "low", "high"]
    table = pd.DataFrame(lifts, columns=columns).astype(dict.fromkeys(columns[3:], float))
    crossed, unassigned = sum(row[2] for row in arm_counts), rows.where("arm IS NULL").count()
    return Readout(table, control, users, float(p_value), crossed, unassigned)


def lift_rows(day: str, totals: pd.DataFrame, control: str) -> list[tuple]:
    """Return a row of `Readout.lifts` for each arm on one day, the control first.

    `totals` has the columns `rows` and `clicks` for each arm. Its first row holds the observed
    totals, and each later row those of one bootstrap resample.
    """
    rates, rows = totals["clicks"] / totals["rows"], []
    for arm in sorted(rates, key=lambda arm: (arm != control, arm)):
        is_compared = arm != control and control in rates
        lift = estimate(rates[arm] / rates[control] - 1) if is_compared else Estimate(None)
        rows.append((day, arm, round(totals["rows"][arm][0]), rates[arm][0], *lift[:3]))
    return rows


def choose_control(arms: Sequence[str], requested: str | None) -> str:
    """Return the requested control arm, or else the only arm that is named like a control."""
    if requested is not None:
        if requested not in arms:
            raise DibError(f"--control: there is no arm {requested!r}; {suggest(requested, arms)}")
        return requested
    likely = [arm for arm in arms if arm.lower() in CONTROL_NAMES]
    if len(likely) != 1:
        raise DibError(f"which of {', '.join(arms)} is the control? Name it with --control")
    return likely[0]


def planned_shares(arms: Sequence[str], requested: Mapping[str, float] | None) -> pd.Series:
    """Return each arm's planned share of users, scaled to sum to 1. The default is even."""
    shares = pd.Series(requested or dict.fromkeys(arms, 1), dtype=float)
    if set(shares.index) != set(arms) or not shares.between(1e-9, 1e9).all():
        raise DibError(f"--share: give one above 0 for each of {', '.join(arms)}")
    return shares[list(arms)] / shares.sum()
