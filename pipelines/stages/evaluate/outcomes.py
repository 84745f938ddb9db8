"""Metrics of the outcomes besides the click, allowing for those that have not yet arrived."""

import math
from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import Head
from pipelines.stages.evaluate.bootstrap import Estimates, finite, resampled_by_slice, with_interval
from pipelines.stages.evaluate.metrics import auc
from pipelines.stages.evaluate.slices import MetricsByModel, sliced, uniform_slice


def as_clicks(rows: DataFrame, name: str, number: int) -> DataFrame:
    """Return the predictions with one outcome in the place of the click, where it is known.

    `rows` come from `Labels.added_to`, in which it has this `number`.
    """
    maturity = F.col(f"_maturity{number}")
    columns = {
        "model_id": F.lit(name),
        "label": F.col(f"_outcomes{number}"),
        "score": F.col(f"score_{name}"),
        "probability": F.col(f"expected_{name}") * maturity,
        "final": F.col(f"expected_{name}"),
    }
    return rows.withColumns(columns).where(maturity > 0).dropna(subset=["score"])


def outcome_metrics(rows: DataFrame, heads: Sequence[Head]) -> Estimates:
    """Return each outcome's mean so far, calibration and maturity, and each flag's AUC.

    `rows` are those of `as_clicks`, for all the outcomes.
    """
    rows = sliced(rows, uniform_slice())
    values = {"rows": F.lit(1), "clicks": (F.col("label") > 0).cast("int")}
    values |= {name: F.col(name) for name in ("label", "probability", "final")}
    metrics: MetricsByModel = {}
    for key, totals in resampled_by_slice(rows, values):
        statistics = {
            "mean": totals.label / totals.rows,
            "calibration": totals.probability / totals.label,
            "maturity": totals.probability / totals.final,
        }
        metrics |= {(key, name): value for name, value in finite(statistics).items()}
    if flags := [head.name for head in heads if not head.is_amount]:
        metrics |= auc(rows.where(F.col("model_id").isin(flags)))
    return {
        (name, f"{outcome}_{metric}"): with_interval(
            value, math.inf if metric in ("mean", "calibration") else 1.0
        )
        for ((outcome, name), metric), value in metrics.items()
    }
