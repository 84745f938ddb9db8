"""Methods side by side: the same rows, seeds and tuning budget for each."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from rich.table import Table
from scipy.stats import sem, t

from pipelines.config.schema import Train
from pipelines.console import activity
from pipelines.errors import DibError
from pipelines.evaluate.metrics import Metrics
from pipelines.experiments.tune import tune
from pipelines.experiments.workbench import Workbench
from pipelines.tables import on_days, sql_text

BASELINE = "plain"
COMPARISONS = pa.schema(
    {"event_date": pa.date32(), "seeds": pa.int32(), "trials": pa.int32()}
    | dict.fromkeys(["backbone", "method", "settings", "slice", "metric"], pa.string())
    | dict.fromkeys(["mean", "margin", "difference", "difference_margin"], pa.float64())
)


def contenders(settings: Train, methods: Sequence[str]) -> dict[str, Train]:
    try:
        return {method: replace(settings, method=method) for method in [BASELINE, *methods]}
    except ValueError as error:
        raise DibError(f"--methods: {error}") from None


def compare(bench: Workbench, methods: Mapping[str, Train], seeds: int, trials: int) -> list[dict]:
    """Replaces the day's rows of `comparisons` for this backbone, and returns them."""
    warehouse, backbone = bench.job.warehouse, methods[BASELINE].backbone
    if bench.day not in bench.job.ledger.days("features"):
        raise DibError(f"no rows are dated {bench.day}, so there is nothing to compare on")
    results: dict[str, list[Metrics]] = {}
    rows = []
    for method, given in methods.items():
        settings = tune(bench, given, trials) if trials else given
        results[method] = []
        with activity(f"Testing {method} on {backbone}") as report:
            for number in range(seeds):
                report(f"seed {number + 1} of {seeds}", number / seeds)
                results[method].append(bench.test(replace(settings, seed=given.seed + number)))
        shared = {"event_date": bench.day, "seeds": seeds, "trials": trials, "backbone": backbone}
        shared |= {"method": method, "settings": json.dumps(asdict(settings))}
        rows += [shared | row for row in summarise(results[method], results[BASELINE])]
    where = f"{on_days([bench.day])} AND backbone = {sql_text(backbone)}"
    warehouse.replace("comparisons", warehouse.frame(rows, COMPARISONS), where)
    return rows


def margin(values: NDArray) -> float:
    """Half the width of Student's 95% interval for the mean."""
    return float(t.ppf(0.975, len(values) - 1) * sem(values))


def summarise(runs: Sequence[Metrics], baseline: Sequence[Metrics]) -> list[dict]:
    """Each metric's mean over seeds, and its difference from the baseline's, paired by seed."""
    rows = []
    for key in sorted(runs[0]):
        own, theirs = (np.array([run[key] for run in side]) for side in (runs, baseline))
        rows.append(
            {"slice": key[0], "metric": key[1], "mean": own.mean(), "margin": margin(own)}
            | {"difference": (own - theirs).mean(), "difference_margin": margin(own - theirs)}
        )
    return rows


def as_table(rows: Sequence[dict]) -> Table:
    """AUC on the uniform slice, or failing that on all rows."""
    aucs = [row for row in rows if row["metric"] == "auc"]
    uniform = [row for row in aucs if row["slice"] == "uniform"]
    title = "AUC on the uniform slice" if uniform else "AUC on all rows, which rewards their bias"
    table = Table("method", "mean", f"against {BASELINE}", "", title=title)
    table.caption = "± is a 95% interval over seeds"
    for row in uniform or aucs:
        gap, doubt = row["difference"], row["difference_margin"]
        verdict = "better" if gap > doubt else "worse" if gap < -doubt else "tie"
        against = () if row["method"] == BASELINE else (f"{gap:+.4f} ± {doubt:.4f}", verdict)
        table.add_row(row["method"], f"{row['mean']:.4f} ± {row['margin']:.4f}", *against)
    return table
