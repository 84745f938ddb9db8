"""How much one model's AUC exceeds another's on the same rows, with a paired interval by user."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import RANKER_SCORE
from pipelines.stages.evaluate.bootstrap import (
    FEWEST_CLICKS,
    TOO_FEW,
    Estimate,
    Measured,
    bucket,
    estimate,
    resampled,
    with_interval,
)
from pipelines.stages.ingest.events import lot

SAMPLE_ROWS = 1_000_000  # that come to the driver, at most


def paired_scores(own: DataFrame, other: DataFrame) -> pd.DataFrame:
    """The `bucket`, `label`, `score` and `other` score of the events that both have."""
    theirs = other.select("event_date", "event_id", F.col("score").alias("other"))
    return sampled(own.join(theirs, ["event_date", "event_id"], "inner"))


def sampled(rows: DataFrame) -> pd.DataFrame:
    drawn = rows.where(lot("auc gain") * rows.count() < SAMPLE_ROWS)
    found = drawn.select(bucket(rows), "label", "score", "other").toArrow().to_pandas()
    return found.sort_values(list(found), ignore_index=True)


def against_ranker(rows: DataFrame) -> dict[str, Estimate]:
    """The AUC of the present ranker's score, and the model's gain over it, on rows that have one.

    `rows` must have been shown in random order, or the ranker's score would foretell attention."""
    paired = sampled(rows.dropna(subset=[RANKER_SCORE]).withColumn("other", F.col(RANKER_SCORE)))
    if paired.label.nunique() < 2:
        return {}
    over_chance = gains(paired.assign(score=paired.other, other=0.0))
    return {
        "ranker_auc": with_interval(Measured.of(0.5 + over_chance), most=1),
        "auc_over_ranker": auc_gain(paired),
    }


def placements(score: pd.Series, label: pd.Series) -> pd.Series:
    """For each row, the share of the other label's rows with which it is in the right order.

    The mean over either label is the AUC (DeLong et al., 1988)."""
    below = (score.rank() - score.groupby(label).rank()) / (
        len(label) - label.map(label.value_counts())
    )
    return below.where(label == 1, 1 - below)


def auc_gain(rows: pd.DataFrame) -> Estimate:
    """Of `paired_scores`. With too few users or clicks, the interval is all that a gain can be."""
    found = estimate(gains(rows))
    is_unbounded = found.value is not None and found.low is None
    return found._replace(low=-1.0, high=1.0, note=TOO_FEW) if is_unbounded else found


def gains(rows: pd.DataFrame) -> pd.Series:
    """The gain as observed, and in each resample. To first order, a resample moves the AUC by the
    sum of what it moves the two labels' mean placements by, so no resample needs sorting."""
    gain = placements(rows.score, rows.label) - placements(rows.other, rows.label)
    click, skip = rows.label, 1 - rows.label
    parts = {"clicks": click, "skips": skip, "of_clicks": gain * click, "of_skips": gain * skip}
    totals = resampled(pd.DataFrame(parts).groupby(rows.bucket).sum())
    by_clicks, by_skips = totals.of_clicks / totals.clicks, totals.of_skips / totals.skips
    found = by_clicks + by_skips - by_skips[0]
    return found if totals.clicks[0] >= FEWEST_CLICKS else found[:1]
