"""Metrics of the top-K lists: whether they hold the day's clicks, and how they spread."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import broadcast_if_small, materialize, union
from pipelines.stages.evaluate.ranking import CUTOFFS, means
from pipelines.stages.evaluate.slices import (
    Metrics,
    MetricsByModel,
    by_model,
    sliced,
    uniform_slice,
)

PREFIX = "catalogue_"
SPREAD = ("coverage", "gini")
ACTIVITY_GROUPS, POPULARITY_GROUPS = 3, 10


def list_cutoffs(k: int) -> list[int]:
    """Return the standard cutoffs that are below the lists' length `k`, and then `k` itself."""
    return [*(cutoff for cutoff in CUTOFFS if cutoff < k), k]


def judge_lists(
    lists: DataFrame,
    today: DataFrame,
    window: DataFrame,
    k: int,
    scratch: str,
    rival: Callable[[DataFrame], DataFrame] | None = None,
) -> Mapping[str, Metrics]:
    """Return each model's metrics of its lists: how well they rank the clicks, and their spread.

    `today` has the events of the lists' day, and `window` those before it. The window sorts users
    into activity groups and items into popularity groups, each of which gets a slice. `rival` gives
    the same clicks the `model_id` and `rank` of other lists, which are then judged too.
    """
    activity = window.dropna(subset=["user_id"]).groupBy("user_id").agg(F.count("*").alias("n"))
    activity = materialize(activity, scratch)
    user_group, user_counts = equal_share_groups(activity, ACTIVITY_GROUPS, "activity")

    def with_user_group(rows: DataFrame) -> DataFrame:
        users = broadcast_if_small(activity, sum(user_counts.values()))
        return rows.join(users, "user_id", "left").withColumn("user_group", user_group).drop("n")

    # The lists are many times larger than anything else here, so they are summed up at once.
    places = with_user_group(lists).groupBy("model_id", "user_group", "item_id")
    listed_items = materialize(places.agg(F.count("*").alias("times")), scratch)
    popularity = window.groupBy("item_id").agg(F.sum("label").alias("n"))
    catalogue = popularity.join(listed_items.select("item_id").distinct(), "item_id", "full")
    catalogue = materialize(catalogue.fillna(0), scratch)
    item_group, sizes = equal_share_groups(catalogue, POPULARITY_GROUPS, "popularity")

    def with_item_group(rows: DataFrame) -> DataFrame:
        return rows.join(catalogue, "item_id", "left").withColumn("item_group", item_group)

    clicked = today.where("label = 1").groupBy("user_id", "item_id")
    clicks = with_item_group(with_user_group(clicked.agg(F.max("uniform").alias("uniform"))))
    clicks = materialize(clicks, scratch)  # then Spark knows whether it can broadcast the users
    lists = materialize(lists.join(clicks.select("user_id"), "user_id", "left_semi"), scratch)
    listed = clicks.join(lists.where("rank = 1").select("model_id", "user_id"), "user_id", "inner")
    ranked = listed.join(lists, ["model_id", "user_id", "item_id"], "left")
    ranked = union([ranked, rival(listed)]) if rival else ranked
    slices = uniform_slice(), F.col("user_group"), F.col("item_group")
    ranking_metrics = means(sliced(ranked, *slices), list_cutoffs(k), PREFIX)
    spreads = spread(sliced(with_item_group(listed_items), F.col("user_group")), sizes)
    return by_model(ranking_metrics | spreads)


def equal_share_groups(counted: DataFrame, groups: int, name: str) -> tuple[Column, dict[str, int]]:
    """Split users or items into groups that each hold an equal share of the total of `n`.

    `counted` has a row for each user or item, with a count `n`. The groups are named `<name>_1`,
    `<name>_2` and so on from the greatest `n` down, and ties stay together. Return an expression
    that gives a row's group from its `n`, and the number of members of each group.
    """
    histogram = counted.groupBy("n").count().toArrow().to_pandas().sort_values("n", ascending=False)
    mass = histogram.n * histogram["count"]
    number = ((mass.cumsum() - mass) * groups // max(mass.sum(), 1)).clip(upper=groups - 1) + 1
    histogram["group"] = [f"{name}_{n}" for n in number]
    group = F.lit(None).cast("string")
    for min_n, label in sorted((n, g) for g, n in histogram.groupby("group").n.min().items()):
        is_lowest = min_n == histogram.n.min()
        group = F.lit(label) if is_lowest else F.when(F.col("n") >= min_n, label).otherwise(group)
    return group, histogram.groupby("group")["count"].sum().to_dict()


def spread(listed_items: DataFrame, group_sizes: Mapping[str, int]) -> MetricsByModel:
    """Return how the lists spread over the catalogue: coverage, Gini and recommendation ratio.

    `listed_items` counts the `times` that an item is listed, and `group_sizes` has the number of
    items in each popularity group. A group's recommendation ratio is its share of all the places in
    the lists. Only a histogram comes to the driver: how many items were recommended once, twice and
    so on.
    """
    key = "model_id", "slice", "item_group"
    items = listed_items.groupBy(*key, "item_id").agg(F.sum("times").alias("times"))
    cells = items.groupBy(*key, "times").count().collect()
    table = pd.DataFrame(cells, columns=["model", "slice", "group", "times", "size"])
    metrics: MetricsByModel = {}
    for (model, name), rows in table.groupby(["model", "slice"]):
        times, count = rows.times.to_numpy(), rows["size"].to_numpy()
        metrics[(model, name), "coverage"] = count.sum() / sum(group_sizes.values())
        metrics[(model, name), "gini"] = gini(times, count, sum(group_sizes.values()))
        for group, size in group_sizes.items() if name == "all" else ():
            in_group = (rows.group == group).to_numpy()
            metrics[(model, group), "coverage"] = count[in_group].sum() / size
            metrics[(model, group), "recommendation_ratio"] = (
                times[in_group] @ count[in_group] / (times @ count)
            )
    return metrics


def gini(values: NDArray, counts: NDArray, size: int) -> float:
    """Return the Gini coefficient of `size` numbers that are given as a histogram.

    `counts[i]` of the numbers equal `values[i]`, and the rest are zero.
    """
    order = values.argsort()
    values, counts = values[order], counts[order].astype(np.float64)
    mean_rank = size - counts.sum() + counts.cumsum() - (counts - 1) / 2
    return float((2 * mean_rank - size - 1) @ (values * counts) / (size * (values @ counts)))
