"""Metrics of the top-K lists: whether they hold the day's clicks, and how they spread."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.stages.evaluate.ranking import CUTOFFS, means
from pipelines.stages.evaluate.slices import Found, Metrics, by_model, sliced, uniform_slice

PREFIX = "catalogue_"
SPREAD = ("coverage", "gini")
ACTIVITY_GROUPS, POPULARITY_GROUPS = 3, 10


def list_cutoffs(k: int) -> list[int]:
    return [*(cutoff for cutoff in CUTOFFS if cutoff < k), k]


def judge_lists(
    lists: DataFrame, today: DataFrame, window: DataFrame, k: int
) -> Mapping[str, Metrics]:
    """By model. `today` has the events of the lists' day, and `window` those before it."""
    activity = window.dropna(subset=["user_id"]).groupBy("user_id").agg(F.count("*").alias("n"))
    popularity = window.groupBy("item_id").agg(F.sum("label").alias("n"))
    catalogue = popularity.join(lists.select("item_id").distinct(), "item_id", "full").fillna(0)
    catalogue = catalogue.localCheckpoint()
    user_group, _ = grouping(activity, ACTIVITY_GROUPS, "activity")
    item_group, sizes = grouping(catalogue, POPULARITY_GROUPS, "popularity")

    def grouped(rows: DataFrame) -> DataFrame:
        rows = rows.join(activity, "user_id", "left").withColumn("user_group", user_group).drop("n")
        return rows.join(catalogue, "item_id", "left").withColumn("item_group", item_group)

    clicked = today.where("label = 1").groupBy("user_id", "item_id")
    clicks = grouped(clicked.agg(F.max("uniform").alias("uniform")))
    listed = clicks.join(lists.where("rank = 1").select("model_id", "user_id"), "user_id", "inner")
    ranked = listed.join(lists, ["model_id", "user_id", "item_id"], "left")
    slices = uniform_slice(), F.col("user_group"), F.col("item_group")
    found = means(sliced(ranked, *slices), list_cutoffs(k), PREFIX)
    return by_model(found | spread(sliced(grouped(lists), F.col("user_group")), sizes))


def grouping(counted: DataFrame, groups: int, name: str) -> tuple[Column, dict[str, int]]:
    """Groups with equal shares of `n`, numbered from the greatest `n`; ties stay together.

    Returns the group of a row that has `n`, and each group's members.
    """
    found = counted.groupBy("n").count().toArrow().to_pandas().sort_values("n", ascending=False)
    mass = found.n * found["count"]
    number = ((mass.cumsum() - mass) * groups // max(mass.sum(), 1)).clip(upper=groups - 1) + 1
    found["group"] = [f"{name}_{n}" for n in number]
    group = F.lit(None).cast("string")
    for least, label in sorted((n, g) for g, n in found.groupby("group").n.min().items()):
        is_lowest = least == found.n.min()
        group = F.lit(label) if is_lowest else F.when(F.col("n") >= least, label).otherwise(group)
    return group, found.groupby("group")["count"].sum().to_dict()


def spread(lists: DataFrame, sizes: Mapping[str, int]) -> Found:
    """Only the number of items that were recommended so many times comes to the driver."""
    key = "model_id", "slice", "item_group"
    items = lists.groupBy(*key, "item_id").agg(F.count("*").alias("times"))
    cells = items.groupBy(*key, "times").count().collect()
    table = pd.DataFrame(cells, columns=["model", "slice", "group", "times", "size"])
    found: Found = {}
    for (model, name), rows in table.groupby(["model", "slice"]):
        times, count = rows.times.to_numpy(), rows["size"].to_numpy()
        found[(model, name), "coverage"] = count.sum() / sum(sizes.values())
        found[(model, name), "gini"] = gini(times, count, sum(sizes.values()))
        for group, size in sizes.items() if name == "all" else ():
            own = (rows.group == group).to_numpy()
            found[(model, group), "coverage"] = count[own].sum() / size
            found[(model, group), "recommendation_ratio"] = (
                times[own] @ count[own] / (times @ count)
            )
    return found


def gini(values: NDArray, counts: NDArray, size: int) -> float:
    """Of `size` numbers, of which `counts` have each of `values` and the rest are zero."""
    order = values.argsort()
    values, counts = values[order], counts[order].astype(np.float64)
    mean_rank = size - counts.sum() + counts.cumsum() - (counts - 1) / 2
    return float((2 * mean_rank - size - 1) @ (values * counts) / (size * (values @ counts)))
