"""Precision, recall, nDCG and hit rate at K: means over the users who have a click."""

import math
from collections.abc import Iterable
from itertools import accumulate

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.stages.evaluate.bootstrap import Measured, resampled_by_slice
from pipelines.stages.evaluate.slices import MetricsByModel

CUTOFFS = (5, 10, 20, 50)


def names_at(k: int) -> list[str]:
    """Return the names of the four ranking metrics at cutoff `k`."""
    return [f"{name}@{k}" for name in ("precision", "recall", "ndcg", "hit_rate")]


def at_cutoff(k: int) -> dict[str, Column]:
    """Return expressions for one user's precision, recall, nDCG and hit rate at `k`, by name.

    They read the columns `relevant`, the number of items that the user clicked, and `ranks`, the
    ranks of those that were listed.
    """
    ranks = F.filter("ranks", lambda rank: rank <= k)
    gain = F.aggregate(ranks, F.lit(0.0), lambda total, rank: total + 1 / F.log2(rank + 1))
    ideals = list(accumulate(1 / math.log2(rank + 2) for rank in range(k)))
    ideal = F.element_at(F.lit(ideals), F.least("relevant", F.lit(k)).cast("int"))
    hits = F.size(ranks)
    values = hits / k, hits / F.col("relevant"), gain / ideal, (hits > 0).cast("int")
    return dict(zip(names_at(k), values, strict=True))


def means(clicks: DataFrame, cutoffs: Iterable[int], prefix: str = "") -> MetricsByModel:
    """Return the ranking metrics at each cutoff, averaged over the users of each model and slice.

    `clicks` has a row for each click, with its `slice` and its `rank`. The rank is null for an item
    that was not listed. `prefix` goes before each metric's name.
    """
    users = clicks.groupBy("model_id", "slice", "user_id").agg(
        F.sort_array(F.collect_list("rank")).alias("ranks"), F.count("*").alias("relevant")
    )
    values = {prefix + name: value for k in cutoffs for name, value in at_cutoff(k).items()}
    return {
        (key, name): Measured.of(totals[name] / totals.users)
        for key, totals in resampled_by_slice(users, values | {"users": F.lit(1)})
        for name in values
    }


def best_first() -> tuple[Column, Column]:
    """Return the sort order by falling score. Ties fall in an order that ignores the label."""
    return F.desc("score"), F.xxhash64("event_id")


def with_rank_within_user(rows: DataFrame, *by: str) -> DataFrame:
    """Add each row's `rank` by score among its user's rows, within the groups `by`.

    Anonymous rows are dropped.
    """
    rank = F.row_number().over(Window.partitionBy(*by, "user_id").orderBy(*best_first()))
    return rows.dropna(subset=["user_id"]).withColumn("rank", rank)


def shown_rows_ranking_metrics(rows: DataFrame) -> MetricsByModel:
    """Return the ranking metrics when only the rows that each user was shown are ranked."""
    return means(with_rank_within_user(rows, "model_id", "slice").where("label = 1"), CUTOFFS)
