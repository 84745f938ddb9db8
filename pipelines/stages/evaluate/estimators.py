"""Off-policy estimators of a click rate, and when the log cannot carry them."""

import math

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.stages.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled

ENOUGH_ROWS, ENOUGH_CLICKS = 100, 10  # effective ones
WEIGHT_TOLERANCE = 0.1
POOR_OVERLAP = "the overlap is too poor: "


def max_weight(rows: int) -> float:
    """Clipping at √n bounds the variance, and its bias vanishes as n grows (Ionides, 2008)."""
    return math.sqrt(rows)


def off_policy(rows: DataFrame, most: float, counts: Column, baseline: Column) -> pd.DataFrame:
    """`resampled` totals, with the four estimates as columns.

    Rows have a `weight`, which is clipped at `most`, a `label`, a model's `expected` label for what
    was shown, and the `target` policy's in their place. `counts` is 1 for a row that the estimates
    are the mean of, and `baseline` adds up to the clicks that they are compared with."""
    weight, label = F.least("weight", F.lit(most)), F.col("label")
    values = {
        "rows": counts,
        "clicks": baseline,
        "weight": weight,
        "squares": weight * weight,
        "matched": (weight > 0).cast("int"),
        "cut": (F.col("weight") > most).cast("int"),
        "gain": weight * label,
        "gain_squares": weight * weight * label,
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
    """Kish's effective sample size."""
    return total**2 / squares if squares else 0.0


def too_thin(totals: pd.DataFrame) -> str | None:
    whole = totals.iloc[0]
    if (rows := effective(whole.weight, whole.squares)) < ENOUGH_ROWS:
        return f"{POOR_OVERLAP}{rows:.0f} effective rows, and {ENOUGH_ROWS} are needed"
    if (clicks := effective(whole.gain, whole.gain_squares)) < ENOUGH_CLICKS:
        return f"{POOR_OVERLAP}{clicks:.0f} effective clicks, and {ENOUGH_CLICKS} are needed"
    return None


def unsupported(totals: pd.DataFrame) -> str | None:
    """Weights average 1 if the log shows all that the policy would, with the chances it claims."""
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
    """The estimates in the columns `names`, with the last one's lift over the logged click rate.

    With a `fault`, that is given in place of them."""
    whole, logged = totals.iloc[0], totals.clicks / totals.rows
    statistics = {name: totals[name] for name in names} | {"lift": totals[names[-1]] / logged - 1}
    withheld = Estimate(None, note=fault)
    return {name: withheld if fault else estimate(s, note) for name, s in statistics.items()} | {
        "rows": Estimate(whole.rows),
        "click_rate": estimate(logged),
        "effective_rows": Estimate(effective(whole.weight, whole.squares)),
        "clipped_share": Estimate(whole.cut / max(whole.matched, 1)),
    }
