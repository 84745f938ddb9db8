"""Ranking metrics in which a click counts as 1 / examination clicks (Joachims et al., 2017)."""

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config.schema import Stats
from pipelines.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled
from pipelines.evaluate.estimators import max_weight, summary, too_thin, weighted_totals
from pipelines.evaluate.ranking import CUTOFFS, best_first, with_own_rank
from pipelines.ingest.slates import of_slate, with_slates
from pipelines.stats.curves import with_curve

NOTE = "estimated examination"
LEAST_EXAMINATION = 0.01
LONGEST_SLATE = 1000


def with_seen(rows: DataFrame, position_stats: DataFrame, settings: Stats) -> DataFrame:
    """Add each row's examination as `seen`, and the standard error of its log as `doubt`."""
    rows = with_curve(
        rows, position_stats, {"seen": "examination", "doubt": "examination_error"}, settings
    )
    seen = F.greatest(F.coalesce("seen", F.lit(1.0)), F.lit(LEAST_EXAMINATION))
    return rows.withColumns({"seen": seen, "doubt": F.coalesce("doubt", F.lit(0.0))})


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
    were in the order of `score`."""
    slate = of_slate()
    known = with_slates(rows).dropna(subset=["_slate"])
    is_slate = F.count("*").over(slate).between(2, LONGEST_SLATE)
    slates = known.withColumn("is_slate", is_slate).where("is_slate")
    whole = slate.orderBy("position").rowsBetween(
        Window.unboundedPreceding, Window.unboundedFollowing
    )
    rank = F.row_number().over(slate.orderBy(*best_first()))
    moved = F.element_at(F.collect_list(F.struct("seen", "doubt")).over(whole), rank)
    return slates.withColumn("moved", moved).withColumns(
        {
            "weight": F.col("moved.seen") / F.col("seen"),
            "tilt": F.col("moved.doubt") - F.col("doubt"),
            "reward": F.col("label"),
        }
    )


def slate_totals(rows: DataFrame, count: int) -> pd.DataFrame:
    """With the click rate of the `reordered` slates as `ips`. `count` is of all `rows`.

    The examination curve errs mostly in its slope, so each resample tilts all of it at random.
    """
    shift = F.col("clipped") * F.col("reward") * F.col("tilt")
    totals = weighted_totals(reordered(rows), max_weight(count), {"shift": shift})
    errors = np.r_[0, np.random.default_rng(1).standard_normal(len(totals) - 1)]
    return totals.assign(ips=(totals.gain + errors * totals["shift"]) / totals.rows)


def on_slates(rows: DataFrame, count: int) -> dict[str, Estimate]:
    totals = slate_totals(rows, count)
    return summary(totals, ["ips"], NOTE, too_thin(totals)) if totals.rows[0] else {}
