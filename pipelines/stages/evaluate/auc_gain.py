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

SAMPLE_ROWS = 1_000_000  # the limit on the rows that come to the driver


def paired_scores(predictions: DataFrame, other_predictions: DataFrame) -> pd.DataFrame:
    """Return a sample of the events that both models scored, as a pandas frame.

    Its columns are `bucket`, `label`, the first model's `score` and the second model's, as `other`.
    """
    other_scores = other_predictions.select("event_date", "event_id", F.col("score").alias("other"))
    return sampled(predictions.join(other_scores, ["event_date", "event_id"], "inner"))


def sampled(rows: DataFrame) -> pd.DataFrame:
    """Collect up to about `SAMPLE_ROWS` random rows, sorted so that their order is repeatable."""
    drawn = rows.where(lot("auc gain") * rows.count() < SAMPLE_ROWS)
    sample = drawn.select(bucket(rows), "label", "score", "other").toArrow().to_pandas()
    return sample.sort_values(list(sample), ignore_index=True)


def against_ranker(rows: DataFrame) -> dict[str, Estimate]:
    """Return the AUC of the present ranker's score, and the model's gain over it.

    Only rows that have a ranker's score count. The result is empty if their labels are all alike.
    `rows` must have been shown in random order, or the ranker's score would foretell attention.
    """
    paired = sampled(rows.dropna(subset=[RANKER_SCORE]).withColumn("other", F.col(RANKER_SCORE)))
    if paired.label.nunique() < 2:
        return {}
    over_chance = gains(paired.assign(score=paired.other, other=0.0))
    return {
        "ranker_auc": with_interval(Measured.of(0.5 + over_chance), most=1),
        "auc_over_ranker": auc_gain(paired),
    }


def placements(score: pd.Series, label: pd.Series) -> pd.Series:
    """Return for each row the share of the other label's rows that it is correctly ordered with.

    The mean over either label is the AUC (DeLong et al., 1988).
    """
    below = (score.rank() - score.groupby(label).rank()) / (
        len(label) - label.map(label.value_counts())
    )
    return below.where(label == 1, 1 - below)


def auc_gain(rows: pd.DataFrame) -> Estimate:
    """Estimate the AUC of `score` minus that of `other`, on rows from `paired_scores`.

    With too few users or clicks, the interval is the whole range of a gain, from -1 to 1.
    """
    gain = estimate(gains(rows))
    is_unbounded = gain.value is not None and gain.low is None
    return gain._replace(low=-1.0, high=1.0, note=TOO_FEW) if is_unbounded else gain


def gains(rows: pd.DataFrame) -> pd.Series:
    """Return the gain in AUC of `score` over `other`: first as observed, then in each resample.

    To first order, a resample moves the AUC by the sum of what it moves the two labels' mean
    placements by, so no resample needs sorting. With too few clicks, only the observed gain is
    returned.
    """
    gain = placements(rows.score, rows.label) - placements(rows.other, rows.label)
    click, skip = rows.label, 1 - rows.label
    parts = {"clicks": click, "skips": skip, "of_clicks": gain * click, "of_skips": gain * skip}
    totals = resampled(pd.DataFrame(parts).groupby(rows.bucket).sum())
    by_clicks, by_skips = totals.of_clicks / totals.clicks, totals.of_skips / totals.skips
    auc_gains = by_clicks + by_skips - by_skips[0]
    return auc_gains if totals.clicks[0] >= FEWEST_CLICKS else auc_gains[:1]
