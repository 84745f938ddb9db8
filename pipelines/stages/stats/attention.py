"""The examination curves that a log cannot rule out, which is what a verdict must allow for.

Clicks fall down the page because attention falls, and because the ranker puts better items first.
Rows shown in random order measure attention alone. Repeats, where one user sees one item in several
positions, remove what the ranker knows of users and items, but not what it knows of the occasion,
such as a query. That last part is judged by the part that repeats remove, as is usual for selection
on what is not observed (Altonji et al., 2005; Oster, 2019). The estimate takes it to be half as
large. The interval reaches from nothing to 1.3 times as large, plus a quarter of the last
position's clicks.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pipelines.stages.stats.bradley_terry import Array, log_depth

# The columns of `position_stats` that this module reads. A rate is a click rate by position: of the
# ranker's rows as they were, and of one same item as repeats and as random rows show it. An error
# is the standard error of the logarithm of a rate over the first position's.
EVIDENCE = ("ranked_rate", "repeat_rate", "repeat_error", "random_rate", "random_error")
# The selection that repeats leave, over what they remove, and its errors on either side.
UNSEEN_SELECTION, ERROR_IF_LESS, ERROR_IF_MORE = 0.5, 0.25, 0.4
LEAST_ERROR_IF_MORE = 0.12  # at the last position, however little the ranker seems to know
LEAST_READERS = 0.02


class Attention(NamedTuple):
    """By position. Errors are standard errors of the logarithm of `examination`."""

    examination: Array  # how much of an item's relevance turns into clicks, with the first at 1
    sampling_error: Array
    # The ranker may know less than was assumed, which makes the true curve steeper, or more.
    steeper_error: Array
    flatter_error: Array
    random_share: Array  # the weight of the random rows in the estimate


def among_readers(rate: Array, leaving: float) -> Array:
    """Turn click rates by position into those among the people who have not left after a click."""
    return rate / np.maximum(1 - leaving * (rate.cumsum() - rate), LEAST_READERS)


def trusting_clicks(curves: pd.DataFrame, leaving: float, trust: float) -> Array:
    """The chance of a click on whatever is in each position.

    `trust` is the share of such clicks in the first position. It falls as 1 / position."""
    rate = among_readers(curves.ranked_rate.to_numpy(), leaving)
    return trust * rate / np.arange(1, len(curves) + 1)


def attention(curves: pd.DataFrame, leaving: float = 0.0, trust: float = 0.0) -> Attention:
    """Weigh repeats and random rows by their precision. `curves` are one context's, in order."""
    trusting, depth = trusting_clicks(curves, leaving, trust), log_depth(len(curves))

    def log_curve(column: str) -> Array:
        rate = among_readers(curves[column].to_numpy(), leaving)
        earned = np.maximum(rate - trusting, rate / 10)
        return np.log(earned / earned[0])

    removed = log_curve("repeat_rate") - log_curve("ranked_rate")
    by_repeats = log_curve("repeat_rate") + UNSEEN_SELECTION * removed
    repeat_error = (1 + UNSEEN_SELECTION) * curves.repeat_error.to_numpy()
    flatter = ERROR_IF_MORE * removed.clip(0) + LEAST_ERROR_IF_MORE * depth
    random_error = curves.random_error.to_numpy()

    repeat_variance = repeat_error**2 + flatter**2
    share = (repeat_variance + 1e-12) / (repeat_variance + random_error**2 + 2e-12)
    return Attention(
        examination=np.exp(share * log_curve("random_rate") + (1 - share) * by_repeats),
        sampling_error=np.hypot(share * random_error, (1 - share) * repeat_error),
        steeper_error=(1 - share) * ERROR_IF_LESS * removed.clip(0),
        flatter_error=(1 - share) * flatter,
        random_share=share,
    )


def examination_range(curves: pd.DataFrame) -> pd.DataFrame:
    """The ends of a 95% interval for each position's share of the first one's attention."""
    found = attention(curves)
    below = np.hypot(found.sampling_error, found.steeper_error)
    above = np.hypot(found.sampling_error, found.flatter_error)
    ends = {"examination_low": np.exp(-1.96 * below), "examination_high": np.exp(1.96 * above)}
    return pd.DataFrame(ends, curves.index).mul(found.examination, axis=0)
