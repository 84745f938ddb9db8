"""Averages a comparison's metrics over seeds, with intervals, and formats them as a table."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rich import box
from rich.table import Table
from scipy.stats import sem, t

from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.evaluate.bootstrap import Measured, estimate
from pipelines.stages.evaluate.slices import Metrics

VALIDATION = "validation", "logloss"
LOWER_IS_BETTER = ("logloss", "normalised_entropy", "gini")


def margin(values: NDArray) -> float:
    """Return half the width of Student's 95% interval for the mean of `values`."""
    return float(t.ppf(0.975, len(values) - 1) * sem(values))


def sampling_margin(values: Sequence[float], baseline_values: Sequence[float]) -> float:
    """Return how uncertain the difference from the baseline is, given the users that were tested.

    This is half the width of a 95% interval for the difference of the means over seeds, from
    resamples of users. It is infinite where the users are too few, and zero for a metric that has
    no resamples.
    """
    pairs = zip(values, baseline_values, strict=True)
    differences = [
        a.resamples - b.resamples
        for a, b in pairs
        if isinstance(a, Measured) and isinstance(b, Measured)
    ]
    if not differences:
        return 0.0
    _, low, high, _ = estimate(pd.Series([0, *np.mean(differences, 0)]))
    return math.inf if low is None or high is None else (high - low) / 2


def summarise(runs: Sequence[Metrics], baseline: Sequence[Metrics]) -> list[dict]:
    """Return a row for each slice and metric: its mean, and its difference from the baseline.

    `runs` and `baseline` have one entry for each seed, and are paired by seed. The difference's
    margin allows both for the seeds and for the sample of users that was tested.
    """
    rows = []
    for key in sorted(set(runs[0]).intersection(*runs, *baseline)):
        values, baseline_values = (
            np.array([run[key] for run in group]) for group in (runs, baseline)
        )
        user_margin = sampling_margin([run[key] for run in runs], [run[key] for run in baseline])
        total_margin = math.hypot(margin(values - baseline_values), user_margin)
        rows.append(
            {"slice": key[0], "metric": key[1], "mean": values.mean(), "margin": margin(values)}
            | {"difference": (values - baseline_values).mean(), "difference_margin": total_margin}
        )
    return rows


def verdict(row: Mapping) -> str:
    """Return "better", "worse" or "tie" for a row of `comparisons` against its baseline.

    A difference that is within its margin, or that rounds to 0 at four decimals, is a tie.
    """
    gain = -row["difference"] if row["metric"] in LOWER_IS_BETTER else row["difference"]
    is_tie = abs(gain) <= row["difference_margin"] or not round(gain, 4)
    return "tie" if is_tie else "better" if gain > 0 else "worse"


def against_baseline(row: Mapping) -> str:
    """Format a row's difference from the baseline, as in `+0.0120 ± 0.0040 better`."""
    return f"{row['difference']:+.4f} ± {row['difference_margin']:.4f} {verdict(row)}"


def as_table(rows: Sequence[dict], metrics: Sequence[str], baseline: str) -> Table:
    """Return one backbone's rows of `comparisons` as a console table, with a line for each method.

    Each metric is shown for the uniform slice if it was measured there, and otherwise for all rows.
    """
    rows_by_key = {(row["method"], row["slice"], row["metric"]): row for row in rows}
    has_uniform = (baseline, "uniform", "rows") in rows_by_key
    slice_text = "the uniform slice" if has_uniform else "all rows, which rewards their bias"
    table = Table("method", title=f"{rows[0]['backbone']} on {slice_text}", box=box.MARKDOWN)
    table.caption = "± is a 95% interval over seeds, and for a difference also over users"
    keys = []
    for metric in metrics:
        key = "uniform" if (baseline, "uniform", metric) in rows_by_key else "all", metric
        if (baseline, *key) not in rows_by_key:
            available = {row["metric"] for row in rows}
            raise DibError(f"the day's rows give no {metric}; {suggest(metric, available)}")
        keys.append(key)
        table.add_column(f"{metric} (all rows)" if has_uniform and key[0] == "all" else metric)
        table.add_column(f"against {baseline}")
    table.add_column("validation log loss")
    for method in dict.fromkeys(row["method"] for row in rows):
        cells = []
        for row in (rows_by_key[method, *key] for key in keys):
            cells += [f"{row['mean']:.4f} ± {row['margin']:.4f}"]
            cells += ["" if method == baseline else against_baseline(row)]
        table.add_row(method, *cells, f"{rows_by_key[method, *VALIDATION]['mean']:.4f}")
    return table
