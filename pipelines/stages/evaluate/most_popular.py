"""Compare the lists with the one that needs no model: the items that were clicked most."""

from collections.abc import Iterator

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.stages.evaluate.bootstrap import Estimate, Measured, with_interval
from pipelines.stages.evaluate.slices import Metrics

COMPARED = ("recall", "ndcg")


def popular_ranks(clicks: DataFrame, popular: DataFrame, excluded: DataFrame) -> DataFrame:
    """Give each of `clicks` its item's `rank` in the user's list of the most popular items.

    `popular` has `item_id` and `rank`. The pairs of `user_id` and `item_id` that are `excluded` are
    left out of that list, as they are of the model's. The rank of an item outside it is null.
    """
    popular = F.broadcast(popular.select("item_id", "rank"))
    gaps = excluded.join(popular, "item_id", "inner").groupBy("user_id")
    rows = clicks.join(popular, "item_id", "left")
    rows = rows.join(gaps.agg(F.collect_set("rank").alias("_gaps")), "user_id", "left")
    skipped, rank = F.coalesce("_gaps", F.array().cast("array<int>")), F.col("rank")
    moved_up = rank - F.size(F.filter(skipped, lambda gap: gap < rank))
    return rows.withColumn("rank", F.when(~F.array_contains(skipped, rank), moved_up)).drop("_gaps")


def over_most_popular(
    model: Metrics, popular: Metrics, k: int
) -> Iterator[tuple[tuple[str, str], Estimate]]:
    """Yield the popular list's metrics at `k`, and the model's paired gains over them."""
    for name in ("all", "uniform"):
        for metric in COMPARED:
            key = name, f"catalogue_{metric}@{k}"
            ours, theirs = model.get(key), popular.get(key)
            if isinstance(ours, Measured) and isinstance(theirs, Measured):
                gain = pd.Series([ours - theirs, *(ours.resamples - theirs.resamples)])
                yield (name, f"most_popular_{metric}@{k}"), with_interval(theirs, 1)
                yield (
                    (name, f"{metric}_over_most_popular@{k}"),
                    with_interval(Measured.of(gain), 1, -1),
                )
