"""Means over seeds with their intervals, and how they are shown."""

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
    """Half the width of Student's 95% interval for the mean."""
    return float(t.ppf(0.975, len(values) - 1) * sem(values))


def sampling_margin(own: Sequence[float], theirs: Sequence[float]) -> float:
    """Half the width of a 95% interval for the difference of the means, over resamples of users.

    It is infinite where the users are too few, and zero for a metric that has no resamples."""
    pairs = zip(own, theirs, strict=True)
    gaps = [
        a.resamples - b.resamples
        for a, b in pairs
        if isinstance(a, Measured) and isinstance(b, Measured)
    ]
    if not gaps:
        return 0.0
    _, low, high, _ = estimate(pd.Series([0, *np.mean(gaps, 0)]))
    return math.inf if low is None or high is None else (high - low) / 2


def summarise(runs: Sequence[Metrics], baseline: Sequence[Metrics]) -> list[dict]:
    """Each metric's mean over seeds, and its difference from the baseline's, paired by seed.

    The difference's margin allows for the seeds and for the sample of users that was tested."""
    rows = []
    for key in sorted(set(runs[0]).intersection(*runs, *baseline)):
        own, theirs = (np.array([run[key] for run in side]) for side in (runs, baseline))
        of_users = sampling_margin([run[key] for run in runs], [run[key] for run in baseline])
        doubt = math.hypot(margin(own - theirs), of_users)
        rows.append(
            {"slice": key[0], "metric": key[1], "mean": own.mean(), "margin": margin(own)}
            | {"difference": (own - theirs).mean(), "difference_margin": doubt}
        )
    return rows


def verdict(row: Mapping) -> str:
    gain = -row["difference"] if row["metric"] in LOWER_IS_BETTER else row["difference"]
    is_tie = abs(gain) <= row["difference_margin"] or not round(gain, 4)
    return "tie" if is_tie else "better" if gain > 0 else "worse"


def against_baseline(row: Mapping) -> str:
    return f"{row['difference']:+.4f} ± {row['difference_margin']:.4f} {verdict(row)}"


def as_table(rows: Sequence[dict], metrics: Sequence[str], baseline: str) -> Table:
    """Of one backbone: on the uniform slice, or failing that on all rows."""
    found = {(row["method"], row["slice"], row["metric"]): row for row in rows}
    has_uniform = (baseline, "uniform", "rows") in found
    where = "the uniform slice" if has_uniform else "all rows, which rewards their bias"
    table = Table("method", title=f"{rows[0]['backbone']} on {where}", box=box.MARKDOWN)
    table.caption = "± is a 95% interval over seeds, and for a difference also over users"
    keys = []
    for metric in metrics:
        key = "uniform" if (baseline, "uniform", metric) in found else "all", metric
        if (baseline, *key) not in found:
            known = {row["metric"] for row in rows}
            raise DibError(f"the day's rows give no {metric}; {suggest(metric, known)}")
        keys.append(key)
        table.add_column(f"{metric} (all rows)" if has_uniform and key[0] == "all" else metric)
        table.add_column(f"against {baseline}")
    table.add_column("validation log loss")
    for method in dict.fromkeys(row["method"] for row in rows):
        cells = []
        for row in (found[method, *key] for key in keys):
            cells += [f"{row['mean']:.4f} ± {row['margin']:.4f}"]
            cells += ["" if method == baseline else against_baseline(row)]
        table.add_row(method, *cells, f"{found[method, *VALIDATION]['mean']:.4f}")
    return table
