"""How much one model's AUC exceeds another's on the same rows, with a paired interval by user."""

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.evaluate.bootstrap import Estimate, bucket, estimate, resampled
from pipelines.ingest.events import lot

SAMPLE_ROWS = 1_000_000  # that come to the driver, at most


def paired_scores(own: DataFrame, other: DataFrame) -> pd.DataFrame:
    """The `bucket`, `label`, `score` and `other` score of the events that both have."""
    drawn = own.where(lot("auc gain") * own.count() < SAMPLE_ROWS)
    both = drawn.join(other.select("event_id", F.col("score").alias("other")), "event_id", "inner")
    return both.select(bucket(), "label", "score", "other").toArrow().to_pandas()


def placements(score: pd.Series, label: pd.Series) -> pd.Series:
    """For each row, the share of the other label's rows with which it is in the right order.

    The mean over either label is the AUC (DeLong et al., 1988)."""
    below = (score.rank() - score.groupby(label).rank()) / (
        len(label) - label.map(label.value_counts())
    )
    return below.where(label == 1, 1 - below)


def auc_gain(rows: pd.DataFrame) -> Estimate:
    """Of `paired_scores`. To first order, a resample moves the AUC by the sum of what it moves the
    two labels' mean placements by, so no resample needs sorting."""
    gain = placements(rows.score, rows.label) - placements(rows.other, rows.label)
    click, skip = rows.label, 1 - rows.label
    parts = {"clicks": click, "skips": skip, "of_clicks": gain * click, "of_skips": gain * skip}
    totals = resampled(pd.DataFrame(parts).groupby(rows.bucket).sum())
    by_clicks, by_skips = totals.of_clicks / totals.clicks, totals.of_skips / totals.skips
    return estimate(by_clicks + by_skips - by_skips[0])
