"""Estimates of the click rate if each impression had shown a random item of its user's list.

A list's exact order would match too few logged rows to say anything. Only rows whose chance of
being shown is known can be used: those with a logged propensity, or else those shown at random.
Guessing that chance from how often an item is shown would flatter any list that agrees with a
personal ranker.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import materialize
from pipelines.io.names import CONTEXT, optional
from pipelines.stages.evaluate.bootstrap import Estimate, estimate
from pipelines.stages.evaluate.estimators import (
    max_weight,
    mean_weight_fault,
    off_policy,
    small_sample_fault,
    summary,
)
from pipelines.stages.evaluate.slices import exact_sum

ESTIMATORS = ["ips", "snips", "direct", "doubly_robust"]
NO_PROPENSITIES = (
    "the log does not say how likely each item was to be shown. Log that chance as "
    "log.propensity, or show random items in a few requests and mark them with log.uniform"
)


def estimate_list_lift(
    predictions: DataFrame, lists: DataFrame, key: str, scratch: str, fault: str | None = None
) -> dict[str, Estimate]:
    """Estimate the click rate of the lists by each of the `ESTIMATORS`, and its lift over the
    log's.

    `predictions` come from `with_seen`, and their column `key` matches the `user_id` of `lists`.
    `fault` is a reason to give no estimate, if the caller knows one. The result is empty if the
    users who have a list have no clicks.
    """
    is_logged, is_uniform, seen = F.col("propensity").isNotNull(), F.col("uniform"), F.col("seen")
    no_estimates = dict.fromkeys([*ESTIMATORS, "lift"], Estimate(None, note=NO_PROPENSITIES))
    if predictions.where(is_logged | is_uniform).isEmpty():
        return no_estimates
    if "ranked_item_id" in lists.columns:  # a list must not depend on the draws that made the log
        lists = lists.withColumn("item_id", F.coalesce("ranked_item_id", "item_id"))
    lists = lists.select(F.col("user_id").alias(key), "item_id", F.col("score").alias("listed"))
    lists = lists.join(predictions.select(key), key, "left_semi")
    list_totals = lists.groupBy(key).agg(
        F.count("*").alias("length"),
        (exact_sum(F.col("listed")) / F.count("*")).alias("mean_listed"),
    )
    rows = predictions.join(list_totals, key, "inner").join(lists, [key, "item_id"], "left")
    rows = materialize(rows.drop("event_time", "click_time", "model_id"), scratch)
    day_totals = rows.agg(
        F.count("*").alias("rows"),
        F.sum("label").alias("clicks"),
        exact_sum(seen * F.col("score")).alias("scored"),
        F.max("mean_listed").alias("top"),
        F.count_if(is_logged).alias("logged"),
        F.count_if(is_uniform).alias("uniform"),
        F.count_if(is_logged & is_uniform).alias("logged_uniform"),
    ).collect()[0]
    if not (day_totals.rows and day_totals.clicks and day_totals.scored):
        return {}
    if day_totals.logged > day_totals.logged_uniform or day_totals.logged == day_totals.rows:
        rows, count = (
            rows.where(is_logged).withColumn("baseline", F.col("label")),
            day_totals.logged,
        )
        is_used, note = F.lit(True), "logged propensities"
        note += f", which {count:,} of {day_totals.rows:,} rows have" * (count < day_totals.rows)
    elif day_totals.uniform:
        rows, count = with_uniform_chances(rows, day_totals.uniform), day_totals.uniform
        is_used, note = is_uniform, f"the {count:,} rows that were shown at random"
    else:
        return no_estimates

    def if_used(value: Column) -> Column:
        return F.when(is_used, value).otherwise(0.0)

    is_listed, scale = (
        F.col("listed").isNotNull().cast("int"),
        day_totals.clicks / day_totals.scored * seen,
    )
    weighted = rows.withColumns(
        {
            "weight": if_used(is_listed / F.col("length") / F.col("propensity")),
            "expected": scale * F.coalesce("listed", F.lit(0.0)),
            "target": if_used(scale * F.col("mean_listed")),
        }
    )
    totals = off_policy(weighted, max_weight(count), if_used(F.lit(1)), F.col("baseline"))
    results = summary(
        totals, ESTIMATORS, note, fault or small_sample_fault(totals) or mean_weight_fault(totals)
    )
    # The direct estimate gets no interval: its error is the model's, which resampling cannot show.
    results["direct"] = results["direct"]._replace(low=None, high=None)
    if day_totals.top > 1:
        results["direct"] = Estimate(None, note="this method's scores are not chances")
    return results | {"mean_weight": estimate(totals.weight / totals.rows)}


def with_uniform_chances(rows: DataFrame, count: int) -> DataFrame:
    """Give the `count` uniform rows a `propensity`, and each row its part of the `baseline`.

    Where no propensity was logged, it is the item's share of the uniform rows. The baseline is the
    clicks that the ranker's items get in the places where random ones stood.
    """
    is_uniform = F.col("uniform")
    shares = rows.where(is_uniform).groupBy("item_id").agg((F.count("*") / count).alias("share"))
    rows = rows.withColumn("place", F.xxhash64(optional(rows, CONTEXT), "position"))
    places = rows.groupBy("place").agg(
        F.count_if(is_uniform).alias("random"), F.count_if(~is_uniform).alias("ranked")
    )
    rows = rows.join(shares, "item_id", "left").join(F.broadcast(places), "place", "inner")
    weight = (
        F.when(~is_uniform, F.col("random") / F.col("ranked"))
        .when(F.col("ranked") == 0, 1.0)
        .otherwise(0.0)
    )
    chance = F.coalesce("propensity", "share")
    return rows.withColumns({"propensity": chance, "baseline": weight * F.col("label")})
