"""The click rate if each impression had shown one of its user's listed items, drawn evenly.

A list's exact order would match too few logged rows to say anything.
"""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.evaluate.bootstrap import Estimate, estimate
from pipelines.evaluate.estimators import max_weight, off_policy, summary, too_thin, unsupported
from pipelines.evaluate.slices import exact_sum

ESTIMATORS = ["ips", "snips", "direct", "doubly_robust"]


def on_lists(predictions: DataFrame, lists: DataFrame, key: str) -> dict[str, Estimate]:
    """`predictions` have `seen`. Their column `key` matches the `user_id` of `lists`."""
    lists = lists.select(F.col("user_id").alias(key), "item_id", F.col("score").alias("listed"))
    whole = lists.groupBy(key).agg(
        F.count("*").alias("length"),
        (exact_sum(F.col("listed")) / F.count("*")).alias("mean_listed"),
    )
    rows = predictions.join(whole, key, "inner").join(lists, [key, "item_id"], "left")
    rows = rows.drop("event_time", "click_time", "model_id").localCheckpoint()
    is_unlogged, seen = F.col("propensity").isNull(), F.col("seen")
    count, clicks, scored, top, unlogged, attention = rows.agg(
        F.count("*"),
        F.sum("label"),
        exact_sum(seen * F.col("score")),
        F.max("mean_listed"),
        F.count_if(is_unlogged),
        exact_sum(F.when(is_unlogged, seen)),
    ).collect()[0]
    if not (count and clicks and scored):
        return {}

    # An estimated propensity is the item's share of the rows, wherever it stood. So those rows'
    # clicks are carried over to a position of average examination.
    shares = rows.where(is_unlogged).groupBy("item_id").agg(F.count("*").alias("shown"))
    chance = F.coalesce("propensity", F.col("shown") / unlogged)
    place = F.when(is_unlogged, (attention or 0) / max(unlogged, 1)).otherwise(seen)
    weighted = rows.join(shares, "item_id", "left").withColumns(
        {
            "weight": F.col("listed").isNotNull().cast("int") / F.col("length") / chance,
            "reward": F.col("label") * place / seen,
            "expected": clicks / scored * place * F.coalesce("listed", F.lit(0.0)),
            "target": clicks / scored * place * F.col("mean_listed"),
        }
    )
    totals = off_policy(weighted, max_weight(count))
    fault = too_thin(totals) or unsupported(totals)
    found = summary(totals, ESTIMATORS, origin(unlogged, count), fault)
    # Its error is the model's, which no resampling of users shows.
    found["direct"] = found["direct"]._replace(low=None, high=None)
    if top > 1:
        found["direct"] = Estimate(None, note="this method's scores are not chances")
    return found | {"mean_weight": estimate(totals.weight / totals.rows)}


def origin(unlogged: int, rows: int) -> str:
    if 0 < unlogged < rows:
        return f"propensities logged for {rows - unlogged:,} rows, and estimated for {unlogged:,}"
    return f"{'estimated' if unlogged else 'logged'} propensities"
