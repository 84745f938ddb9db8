"""Find the range of examination curves that a log cannot rule out, which a verdict must allow for.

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

# The columns of `position_stats` that this module reads. Each rate is a click rate by position.
# `ranked_rate` is that of the ranker's rows as they were shown. `repeat_rate` and `random_rate` are
# what one and the same item would get in each position, estimated from repeats and from random
# rows. An error is the standard error of the logarithm of a rate over the first position's.
EVIDENCE = ("ranked_rate", "repeat_rate", "repeat_error", "random_rate", "random_error")
# The first number is the ranker's bias that repeats leave in, as a multiple of the bias that they
# remove. The other two are its standard errors downwards and upwards.
UNSEEN_SELECTION, ERROR_IF_LESS, ERROR_IF_MORE = 0.5, 0.25, 0.4
LEAST_ERROR_IF_MORE = 0.12  # at the last position, however little the ranker seems to know
LEAST_READERS = 0.02  # at least this share of people is taken to reach any position


class Attention(NamedTuple):
    """An examination curve and its uncertainty, with one value for each position.

    The errors are standard errors of the logarithm of `examination`.
    """

    examination: Array  # how much of an item's relevance turns into clicks, with the first at 1
    sampling_error: Array
    # The true curve is steeper if the ranker knows less than was assumed, and flatter if more.
    steeper_error: Array
    flatter_error: Array
    random_share: Array  # the weight of the random rows in the estimate


def among_readers(rate: Array, leaving: float) -> Array:
    """Turn click rates by position into the rates among the people who are still reading.

    `leaving` is the chance that someone leaves the page after a click.
    """
    return rate / np.maximum(1 - leaving * (rate.cumsum() - rate), LEAST_READERS)


def trusting_clicks(curves: pd.DataFrame, leaving: float, trust: float) -> Array:
    """Return for each position the chance of a click that is made whatever item is shown there.

    `trust` is the share of such clicks in the first position. The share falls as 1 / position.
    """
    rate = among_readers(curves.ranked_rate.to_numpy(), leaving)
    return trust * rate / np.arange(1, len(curves) + 1)


def attention(curves: pd.DataFrame, leaving: float = 0.0, trust: float = 0.0) -> Attention:
    """Estimate examination from repeats and from random rows, weighing each by its precision.

    `curves` are one context's rows of `position_stats`, in order of position. `leaving` and `trust`
    are explained in `among_readers` and `trusting_clicks`.
    """
    trusting, depth = trusting_clicks(curves, leaving, trust), log_depth(len(curves))

    def log_curve(column: str) -> Array:
        """Return the log of a rate without trusting clicks, relative to the first position."""
        rate = among_readers(curves[column].to_numpy(), leaving)
        earned = np.maximum(rate - trusting, rate / 10)
        return np.log(earned / earned[0])

    removed_bias = log_curve("repeat_rate") - log_curve("ranked_rate")
    by_repeats = log_curve("repeat_rate") + UNSEEN_SELECTION * removed_bias
    repeat_error = (1 + UNSEEN_SELECTION) * curves.repeat_error.to_numpy()
    flatter_error = ERROR_IF_MORE * removed_bias.clip(0) + LEAST_ERROR_IF_MORE * depth
    random_error = curves.random_error.to_numpy()

    repeat_variance = repeat_error**2 + flatter_error**2
    random_share = (repeat_variance + 1e-12) / (repeat_variance + random_error**2 + 2e-12)
    return Attention(
        examination=np.exp(
            random_share * log_curve("random_rate") + (1 - random_share) * by_repeats
        ),
        sampling_error=np.hypot(random_share * random_error, (1 - random_share) * repeat_error),
        steeper_error=(1 - random_share) * ERROR_IF_LESS * removed_bias.clip(0),
        flatter_error=(1 - random_share) * flatter_error,
        random_share=random_share,
    )


def examination_range(curves: pd.DataFrame) -> pd.DataFrame:
    """Return the ends of a 95% interval for each position's examination, with the first at 1."""
    estimate = attention(curves)
    error_below = np.hypot(estimate.sampling_error, estimate.steeper_error)
    error_above = np.hypot(estimate.sampling_error, estimate.flatter_error)
    ends = {
        "examination_low": np.exp(-1.96 * error_below),
        "examination_high": np.exp(1.96 * error_above),
    }
    return pd.DataFrame(ends, curves.index).mul(estimate.examination, axis=0)
