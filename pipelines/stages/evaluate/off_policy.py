"""The click rate if each impression had shown one of its user's listed items, drawn evenly.

A list's exact order would match too few logged rows to say anything. Only rows whose chance of
being shown is known can be used: those with a logged propensity, or else those shown at random.
Guessing that chance from how often an item is shown would flatter any list that agrees with a
personal ranker.
"""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, optional
from pipelines.stages.evaluate.bootstrap import Estimate, estimate
from pipelines.stages.evaluate.estimators import (
    max_weight,
    off_policy,
    summary,
    too_thin,
    unsupported,
)
from pipelines.stages.evaluate.slices import exact_sum

ESTIMATORS = ["ips", "snips", "direct", "doubly_robust"]
NO_PROPENSITIES = (
    "the log does not say how likely each item was to be shown. Log that chance as "
    "log.propensity, or show random items in a few requests and mark them with log.uniform"
)


def on_lists(
    predictions: DataFrame, lists: DataFrame, key: str, fault: str | None = None
) -> dict[str, Estimate]:
    """`predictions` have `seen`. Their column `key` matches the `user_id` of `lists`.

    A `fault` is a known reason to give no estimate."""
    lists = lists.select(F.col("user_id").alias(key), "item_id", F.col("score").alias("listed"))
    whole = lists.groupBy(key).agg(
        F.count("*").alias("length"),
        (exact_sum(F.col("listed")) / F.count("*")).alias("mean_listed"),
    )
    rows = predictions.join(whole, key, "inner").join(lists, [key, "item_id"], "left")
    rows = rows.drop("event_time", "click_time", "model_id").localCheckpoint()
    is_logged, is_uniform, seen = F.col("propensity").isNotNull(), F.col("uniform"), F.col("seen")
    day = rows.agg(
        F.count("*").alias("rows"),
        F.sum("label").alias("clicks"),
        exact_sum(seen * F.col("score")).alias("scored"),
        F.max("mean_listed").alias("top"),
        F.count_if(is_logged).alias("logged"),
        F.count_if(is_uniform).alias("uniform"),
        F.count_if(is_logged & is_uniform).alias("logged_uniform"),
    ).collect()[0]
    if not (day.rows and day.clicks and day.scored):
        return {}
    if day.logged > day.logged_uniform or day.logged == day.rows:
        rows, count = rows.where(is_logged).withColumn("baseline", F.col("label")), day.logged
        is_used, note = F.lit(True), "logged propensities"
        note += f", which {count:,} of {day.rows:,} rows have" * (count < day.rows)
    elif day.uniform:
        rows, count = with_uniform_chances(rows, day.uniform), day.uniform
        is_used, note = is_uniform, f"the {count:,} rows that were shown at random"
    else:
        return dict.fromkeys([*ESTIMATORS, "lift"], Estimate(None, note=NO_PROPENSITIES))

    def if_used(value: Column) -> Column:
        return F.when(is_used, value).otherwise(0.0)

    is_listed, scale = F.col("listed").isNotNull().cast("int"), day.clicks / day.scored * seen
    weighted = rows.withColumns(
        {
            "weight": if_used(is_listed / F.col("length") / F.col("propensity")),
            "expected": scale * F.coalesce("listed", F.lit(0.0)),
            "target": if_used(scale * F.col("mean_listed")),
        }
    )
    totals = off_policy(weighted, max_weight(count), if_used(F.lit(1)), F.col("baseline"))
    found = summary(totals, ESTIMATORS, note, fault or too_thin(totals) or unsupported(totals))
    # Its error is the model's, which no resampling of users shows.
    found["direct"] = found["direct"]._replace(low=None, high=None)
    if day.top > 1:
        found["direct"] = Estimate(None, note="this method's scores are not chances")
    return found | {"mean_weight": estimate(totals.weight / totals.rows)}


def with_uniform_chances(rows: DataFrame, count: int) -> DataFrame:
    """Give the `count` uniform rows a `propensity`, and each row its part of the `baseline`.

    The baseline is the clicks that the ranker's items get in the places where random ones stood."""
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
