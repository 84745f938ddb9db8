"""Off-policy estimators of a click rate, and checks of whether the log can support them."""

import math

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.stages.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled

ENOUGH_ROWS, ENOUGH_CLICKS = 100, 10  # the smallest effective sample sizes to estimate from
WEIGHT_TOLERANCE = 0.1
POOR_OVERLAP = "the overlap is too poor: "


def max_weight(rows: int) -> float:
    """Return the limit at which importance weights are clipped: the root of the number of rows.

    That bounds the variance, and its bias vanishes as the rows grow in number (Ionides, 2008).
    """
    return math.sqrt(rows)


def off_policy(
    rows: DataFrame, weight_limit: float, counts: Column, baseline: Column
) -> pd.DataFrame:
    """Return `resampled` totals, with the estimates `ips`, `snips`, `direct` and `doubly_robust`.

    Each row has an importance `weight`, which is clipped at `weight_limit`, and a `label`. It also
    has a model's prediction of the label for the item that was shown, `expected`, and for what the
    target policy would show in its place, `target`. `counts` is 1 for each row that the estimates
    average over. `baseline` adds up to the clicks that they are compared with.
    """
    weight, label = F.least("weight", F.lit(weight_limit)), F.col("label")
    values = {
        "rows": counts,
        "clicks": baseline,
        "weight": weight,
        "squares": weight * weight,
        "matched": (weight > 0).cast("int"),
        "cut": (F.col("weight") > weight_limit).cast("int"),
        "gain": weight * label,
        "gain_squares": (weight * label) ** 2,
        "target": F.col("target"),
        "residual": weight * (label - F.col("expected")),
    }
    totals = resampled(bucket_sums(rows, values))
    return totals.assign(
        ips=totals.gain / totals.rows,
        snips=totals.gain / totals.weight,
        direct=totals.target / totals.rows,
        doubly_robust=(totals.target + totals.residual) / totals.rows,
    )


def effective(total: float, squares: float) -> float:
    """Return Kish's effective sample size, from the sum of the weights and of their squares."""
    return total**2 / squares if squares else 0.0


def small_sample_fault(totals: pd.DataFrame) -> str | None:
    """Return a reason to give no estimate if the effective rows or clicks are too few, or None."""
    observed = totals.iloc[0]
    if (rows := effective(observed.weight, observed.squares)) < ENOUGH_ROWS:
        return f"{POOR_OVERLAP}{rows:.0f} effective rows, and {ENOUGH_ROWS} are needed"
    if (clicks := effective(observed.gain, observed.gain_squares)) < ENOUGH_CLICKS:
        return f"{POOR_OVERLAP}{clicks:.0f} effective clicks, and {ENOUGH_CLICKS} are needed"
    return None


def mean_weight_fault(totals: pd.DataFrame) -> str | None:
    """Return a reason to give no estimate if the weights clearly do not average 1, or None.

    They average 1 if the log shows every item that the policy would, and its propensities are
    right.
    """
    mean, low, high, _ = estimate(totals.weight / totals.rows)
    if mean is None or (high or mean) < 1 - WEIGHT_TOLERANCE:
        return (
            f"{POOR_OVERLAP}the log rarely shows what is listed (weights average {mean or 0:.2f})"
        )
    if (low or mean) > 1 + WEIGHT_TOLERANCE:
        return f"the propensities do not fit the log: the weights average {mean:.2f}, not 1"
    return None


def summary(
    totals: pd.DataFrame, names: list[str], note: str, fault: str | None
) -> dict[str, Estimate]:
    """Return the estimates in the columns `names` of `totals`, with a `lift` and diagnostics.

    The lift is that of the last of `names` over the logged click rate. If there is a `fault`, the
    estimates and the lift have no value, and the fault is their note.
    """
    observed, logged = totals.iloc[0], totals.clicks / totals.rows
    statistics = {name: totals[name] for name in names} | {"lift": totals[names[-1]] / logged - 1}
    withheld = Estimate(None, note=fault)
    return {name: withheld if fault else estimate(s, note) for name, s in statistics.items()} | {
        "rows": Estimate(observed.rows),
        "click_rate": estimate(logged),
        "effective_rows": Estimate(effective(observed.weight, observed.squares)),
        "clipped_share": Estimate(observed.cut / max(observed.matched, 1)),
    }
