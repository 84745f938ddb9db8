"""Ranking metrics in which a click counts as 1 / examination clicks (Joachims et al., 2017)."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.stages.evaluate.bootstrap import Estimate, bucket_sums, estimate, resampled
from pipelines.stages.evaluate.ranking import CUTOFFS, with_rank_within_user
from pipelines.stages.stats.curves import with_curve
from pipelines.stages.stats.settings import Stats

NOTE = "estimated examination"
LEAST_EXAMINATION = 0.01
# The curve that is used, and the steepest and the flattest that the log cannot rule out.
CURVES = {"seen": "examination", "least_seen": "examination_low", "most_seen": "examination_high"}


def with_seen(rows: DataFrame, position_stats: DataFrame, settings: Stats) -> DataFrame:
    """Add each row's examination as `seen`, and its bounds as `least_seen` and `most_seen`.

    Each is at least `LEAST_EXAMINATION`, and is 1 where the position is unknown.
    """
    rows = with_curve(rows, position_stats, CURVES, settings)
    filled = {name: F.coalesce(name, "seen", F.lit(1.0)) for name in CURVES}
    return rows.withColumns({n: F.greatest(v, F.lit(LEAST_EXAMINATION)) for n, v in filled.items()})


def corrected_ranking(rows: DataFrame) -> dict[str, Estimate]:
    """Estimate recall and DCG at each cutoff, with every click weighted by 1 / examination.

    `rows` come from `with_seen`, and are ranked by score within each user. Each metric is a mean
    over the items that users like. Its interval spans those that the three `CURVES` give.
    """
    rank, gains = F.col("rank"), {"liked": F.lit(1)}
    for k in CUTOFFS:
        gains[f"corrected_recall@{k}"] = F.when(rank <= k, 1)
        gains[f"corrected_dcg@{k}"] = F.when(rank <= k, 1 / F.log2(rank + 1))
    values = {f"{n} {curve}": gain / F.col(curve) for n, gain in gains.items() for curve in CURVES}
    totals = resampled(bucket_sums(with_rank_within_user(rows).where("label = 1"), values))
    metrics = {}
    for name in list(gains)[1:]:
        by_curve = [estimate(totals[f"{name} {c}"] / totals[f"liked {c}"], NOTE) for c in CURVES]
        ends = [end for result in by_curve for end in (result.low, result.high) if end is not None]
        metrics[name] = by_curve[0]._replace(
            low=min(ends, default=None), high=max(ends, default=None)
        )
    return metrics
