"""Ranking metrics in which a click counts as 1 / examination clicks (Joachims et al., 2017)."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config.schema import Stats
from pipelines.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled
from pipelines.evaluate.estimators import max_weight, summary, too_thin, weighted_totals
from pipelines.evaluate.ranking import CUTOFFS, best_first, with_own_rank
from pipelines.stats.positions import capped

NOTE = "estimated examination"
LEAST_EXAMINATION = 0.01
LONGEST_SLATE = 1000


def examination(position_stats: DataFrame) -> dict[int, float]:
    return dict(map(tuple, position_stats.select("position", "examination").collect()))


def seen(curve: Mapping[int, float], settings: Stats) -> Column:
    """A row's examination. One with no known position has 1."""
    pairs = ({-1: 1.0} | dict(curve)).items()
    known = F.create_map(*(F.lit(part) for pair in pairs for part in pair))[capped(settings)]
    return F.greatest(F.coalesce(known, F.lit(1.0)), F.lit(LEAST_EXAMINATION))


def corrected_ranking(rows: DataFrame) -> dict[str, Estimate]:
    """Among each user's rows, which have `seen`: the mean over the items that users like."""
    liked, rank = 1 / F.col("seen"), F.col("rank")
    gains = {}
    for k in CUTOFFS:
        gains[f"corrected_recall@{k}"] = F.when(rank <= k, liked)
        gains[f"corrected_dcg@{k}"] = F.when(rank <= k, liked / F.log2(rank + 1))
    clicks = with_own_rank(rows).where("label = 1")
    totals = resampled(bucket_sums(clicks, gains | {"liked": liked}))
    return {name: estimate(totals[name] / totals.liked, NOTE) for name in gains}


def reordered(rows: DataFrame) -> DataFrame:
    """The rows of slates, each with the `weight` by which its examination would change if the slate
    were in the order of `score`. A slate is what one user was shown at one time."""
    slate = Window.partitionBy("user_id", "event_time")
    is_slate = F.min("position").over(slate) < F.max("position").over(slate)
    is_slate &= F.count("*").over(slate) <= LONGEST_SLATE
    known = rows.dropna(subset=["user_id", "event_time", "position"])
    slates = known.withColumn("is_slate", is_slate).where("is_slate")
    whole = slate.orderBy("position").rowsBetween(
        Window.unboundedPreceding, Window.unboundedFollowing
    )
    rank = F.row_number().over(slate.orderBy(*best_first()))
    moved = F.element_at(F.collect_list("seen").over(whole), rank)
    return slates.withColumns({"weight": moved / F.col("seen"), "reward": F.col("label")})


def on_slates(rows: DataFrame, count: int) -> dict[str, Estimate]:
    """The click rate of the `reordered` slates. `count` is of all `rows`."""
    totals = weighted_totals(reordered(rows), max_weight(count), {})
    if not totals.rows[0]:
        return {}
    return summary(totals.assign(ips=totals.gain / totals.rows), ["ips"], NOTE, too_thin(totals))
