"""Exact metrics of one day's predictions, computed on the executors, with their resamples."""

from collections.abc import Mapping, Sequence

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import entr

from pipelines.stages.evaluate.bootstrap import finite, resampled_by_slice
from pipelines.stages.evaluate.ranking import shown_rows_ranking_metrics
from pipelines.stages.evaluate.slices import (
    Metrics,
    MetricsByModel,
    by_model,
    sliced,
    uniform_slice,
)

# Scores are cut into bands of equal logit. Only the bands' totals come to the driver.
BANDS_PER_LOGIT = 256
EPSILON = 1e-15
# Models can be compared by these metrics, which need only predictions and no lists.
BY_ROW = ("auc", "auc_as_shown", "user_auc", "gauc", "logloss", "normalised_entropy")
UNBOUNDED = ("logloss", "normalised_entropy", "calibration")  # all other metrics are at most 1
RANKINGS = {"auc": "score", "auc_as_shown": "probability"}  # `probability` includes attention


def compute(predictions: DataFrame, *slices: Column) -> Mapping[str, Metrics]:
    """Return each model's metrics on `all` rows, on the `uniform` ones, and on each of `slices`.

    Each of `slices` is a column that holds a slice's name, or null for a row outside it. A metric
    that is undefined, such as AUC with labels of one class, is left out.
    """
    rows = sliced(predictions, uniform_slice(), *slices)
    return by_model(
        pointwise(rows) | auc(rows) | auc_by_user(rows) | shown_rows_ranking_metrics(rows)
    )


def log_loss() -> Column:
    """Return each row's log loss, from its `probability` and `label`."""
    chance = F.col("probability")
    of_label = F.when(F.col("label") == 1, chance).otherwise(1 - chance)
    return -F.log(F.greatest(of_label, F.lit(EPSILON)))


def pointwise(rows: DataFrame) -> MetricsByModel:
    """Return each slice's row count, click rate, log loss, calibration and normalised entropy."""
    values = {"rows": F.lit(1), "clicks": F.col("label")}
    values |= {"expected": F.col("probability"), "loss": log_loss()}
    metrics: MetricsByModel = {}
    for key, totals in resampled_by_slice(rows, values):
        rate, logloss = totals.clicks / totals.rows, totals.loss / totals.rows
        statistics = {
            "click_rate": rate,
            "logloss": logloss,
            "calibration": totals.expected / totals.clicks,
            "normalised_entropy": logloss / (entr(rate) + entr(1 - rate)),
        }
        metrics[key, "rows"] = float(totals.rows[0])
        metrics |= {(key, name): value for name, value in finite(statistics).items()}
    return metrics


def pair_counts(rows: DataFrame, group: Sequence[str]) -> DataFrame:
    """Count each group's clicks (`pos`), other rows (`neg`) and correctly ordered pairs (`wins`).

    A pair is a click and a non-click. It is in the right order if the click has the greater
    `value`, and a tie counts half.
    """
    label = F.col("label")
    tied = rows.groupBy(*group, "value").agg(
        F.sum(label).alias("pos"), F.sum(1 - label).alias("neg")
    )
    up_to = Window.partitionBy(*group).orderBy("value").rowsBetween(Window.unboundedPreceding, 0)
    wins = F.col("pos") * (F.sum("neg").over(up_to) - F.col("neg") / 2)
    sums = (F.sum(name).alias(name) for name in ("pos", "neg", "wins"))
    return tied.withColumn("wins", wins).groupBy(*group).agg(*sums)


def band(value: Column) -> Column:
    """Return the number of the band that a score falls in. Bands are equally wide in the logit.

    Scores above 1 are banded by their logarithm, so that the bands keep the scores' order.
    """
    bounded = F.least(F.greatest(value, F.lit(EPSILON)), F.lit(1 - EPSILON))
    beyond_one = F.log(F.greatest(value, F.lit(1.0)))
    return F.floor((F.log(bounded / (1 - bounded)) + beyond_one) * BANDS_PER_LOGIT)


def band_placements(rows: DataFrame) -> pd.DataFrame:
    """Return the mean placement of the clicks, `of_click`, and the others, `of_skip`, in each band.

    There is a row for each model, slice, metric and band. A row's placement is the share of the
    other label's rows with which it is in the right order. The mean over either label is the AUC
    (DeLong et al., 1988).
    """
    ranking = ["model_id", "slice", "metric"]
    bands = pair_counts(rows, [*ranking, "band"]).toArrow().to_pandas()
    bands = bands.sort_values("band", ignore_index=True)
    counts = bands.groupby(ranking)[["pos", "neg"]]
    totals, up_to = counts.transform("sum"), counts.cumsum()
    of_click = (up_to.neg - bands.neg + bands.wins / bands.pos) / totals.neg
    of_skip = (totals.pos - up_to.pos + bands.wins / bands.neg) / totals.pos
    return bands[[*ranking, "band"]].assign(of_click=of_click, of_skip=of_skip).fillna(0)


def auc(rows: DataFrame) -> MetricsByModel:
    """Return the exact AUC of each of the `RANKINGS`, for each model and slice.

    To first order, a resample moves the AUC by the sum of what it moves the two labels' mean
    placements by, so no resample needs sorting.
    """
    rankings = F.create_map(*(c for n, v in RANKINGS.items() for c in (F.lit(n), F.col(v))))
    ranked = rows.select("*", F.explode(rankings).alias("metric", "value"))
    ranked = ranked.withColumn("band", band(F.col("value")))
    if (bands := band_placements(ranked)).empty:
        return {}
    placements = F.broadcast(rows.sparkSession.createDataFrame(pa.table(bands)))
    with_placements = ranked.join(placements, ["model_id", "slice", "metric", "band"], "inner")
    click, skip = F.col("label") / len(RANKINGS), (1 - F.col("label")) / len(RANKINGS)
    values = {"clicks": click, "skips": skip}
    for name in RANKINGS:
        is_this_metric = F.col("metric") == name
        values[f"{name} of clicks"] = F.when(is_this_metric, F.col("label") * F.col("of_click"))
        values[f"{name} of skips"] = F.when(is_this_metric, (1 - F.col("label")) * F.col("of_skip"))
    metrics: MetricsByModel = {}
    for key, totals in resampled_by_slice(with_placements, values):
        statistics = {}
        for name in RANKINGS:
            by_clicks = totals[f"{name} of clicks"] / totals.clicks
            by_skips = totals[f"{name} of skips"] / totals.skips
            statistics[name] = by_clicks + (by_skips - by_skips[0])
        metrics |= {(key, name): value for name, value in finite(statistics).items()}
    return metrics


def auc_by_user(rows: DataFrame) -> MetricsByModel:
    """Return the mean of the users' own AUCs: plain as `user_auc`, and weighted by rows as `gauc`.

    Only users who have both labels count.
    """
    with_user = rows.where(F.col("user_id").isNotNull()).withColumn("value", F.col("score"))
    pos, neg = F.col("pos"), F.col("neg")
    users = pair_counts(with_user, ["model_id", "slice", "user_id"]).where((pos > 0) & (neg > 0))
    user_auc = F.col("wins") / (pos * neg)
    values = {
        "users": F.lit(1),
        "auc": user_auc,
        "rows": pos + neg,
        "weighted": user_auc * (pos + neg),
    }
    metrics: MetricsByModel = {}
    for key, totals in resampled_by_slice(users, values):
        statistics = {"user_auc": totals.auc / totals.users, "gauc": totals.weighted / totals.rows}
        metrics |= {(key, name): value for name, value in finite(statistics).items()}
    return metrics
