"""How people click on a page, fitted to the slates that a verdict is about.

Someone reads down the page. In position p they click with the chance

    trusting clicks[p] + examination[p] · relevance

and after each click they leave with the chance `leaving`. Examination comes from the window's
statistics. This module estimates leaving and trust, and each row's chance of a click.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pipelines.stages.stats.attention import among_readers
from pipelines.stages.stats.bradley_terry import Array

SCORE_BANDS = 4
# Keen users click again after a click, which hides a little of the leaving from any estimate.
LEAVING_DOUBT, MOST_LEAVING = 0.04, 0.99
USUAL_TRUST, TRUST_SPREAD = 0.2, 0.3  # the mean and standard deviation of the prior on trust
# This is added to the error of trust, since the most relevant items also gain little from being
# more relevant, which looks the same.
TRUST_DOUBT = 0.1
TRUST_RANGE = (-0.5, 0.85)
MOST_CHANCE = 0.98


class Uncertain(NamedTuple):
    """An estimated value with its standard error."""

    value: float
    error: float


def clicks_above(rows: pd.DataFrame) -> pd.Series:
    """Return for each row the number of clicks above it in its slate.

    `rows` must be sorted by `slate` and `position`, here and in the rest of this module.
    """
    return rows.groupby("slate").label.cumsum() - rows.label


def leaving_share(rows: pd.DataFrame) -> Uncertain:
    """Estimate the share of people who stop reading after a click.

    Rows just below a click are compared with rows that have no click above them, in the same
    position and with a similar score, by the Mantel-Haenszel ratio.
    """
    follows_click = rows.groupby("slate").label.shift(fill_value=0) == 1
    is_unbroken = clicks_above(rows) == 0
    band = np.ceil(rows.score.rank(pct=True) * SCORE_BANDS)
    counts = pd.DataFrame({"after": follows_click, "before": is_unbroken}, dtype=float)
    counts = counts.join(counts.mul(rows.label, axis=0), suffixes=("", "_clicks"))
    cells = counts.groupby([rows.place, band]).sum().query("after > 0 and before > 0")
    size = cells.after + cells.before
    # One click is added to each side, so that a log with few clicks says that nobody leaves.
    observed = (cells.after_clicks * cells.before / size).sum() + 1
    expected = (cells.before_clicks * cells.after / size).sum() + 1
    staying = observed / expected
    error = staying * np.sqrt(1 / (cells.after_clicks.sum() + 1) + 1 / expected / 2)
    return Uncertain(float(1 - staying), float(np.hypot(error, LEAVING_DOUBT)))


def chances_and_trust(
    rows: pd.DataFrame, curves: pd.DataFrame, leaving: float
) -> tuple[Array, Uncertain]:
    """Estimate each row's chance of a click by someone who reads that far, and the trust.

    Trust is the share of the first position's clicks that go to whatever is there. It shows in that
    clicks on top follow the score less closely than clicks lower down.
    """
    place, label = rows.place.to_numpy(), rows.label.to_numpy()
    # The mean of `is_reading` is the share of people still reading, whatever the items above are.
    is_reading = 1 - leaving * clicks_above(rows).to_numpy()
    usual = among_readers(curves.ranked_rate.to_numpy(), leaving)[place]
    usual = usual * (label.sum() + 0.5) / max(is_reading @ usual, 0.5)
    expected = is_reading * usual

    def regression(columns: Array) -> tuple[Array, Array]:
        """Regress label / expected on the columns, and return the slopes and their covariance."""
        inverse = np.linalg.pinv((columns.T * expected) @ columns + np.eye(2))
        slopes = inverse @ columns.T @ (label - expected)
        parts = columns * (label - expected * (1 + columns @ slopes))[:, None]
        by_bucket = pd.DataFrame(parts).groupby(rows.bucket.to_numpy()).sum().to_numpy()
        return slopes, inverse @ by_bucket.T @ by_bucket @ inverse

    # Only the order of the scores is used, so they need not be chances.
    normal = ndtri((rows.score.rank().to_numpy() - 0.5) / len(rows))
    powers = pd.DataFrame({"linear": normal, "square": normal**2 - 1})
    means = powers.groupby(place).transform("mean").to_numpy()
    centred = powers.to_numpy() - means
    slopes, _ = regression(centred)
    above_usual = centred @ slopes / np.maximum(1 + means @ slopes, 0.2)

    (slope, fall), covariance = regression(np.stack([above_usual, above_usual / (place + 1)], 1))
    slope = max(slope, 0.5)
    gradient = np.array([fall / slope**2, -1 / slope])
    variance = gradient @ covariance @ gradient if above_usual.any() else np.inf
    weight = TRUST_SPREAD**2 / (TRUST_SPREAD**2 + variance)
    trust = np.clip(weight * -fall / slope + (1 - weight) * USUAL_TRUST, *TRUST_RANGE)
    error = np.hypot(TRUST_SPREAD * np.sqrt(1 - weight), TRUST_DOUBT)
    chance = np.minimum(usual * np.maximum(1 + above_usual, 0.05), MOST_CHANCE)
    return chance, Uncertain(float(trust), float(error))
