"""Finds columns whose values differ in how attention falls, to propose for `log.context`."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.stats import chi2

from pipelines.tools.onboarding.roles import CONTEXTS

# A context column has at most this many values, and a value needs this many clicks to be tested.
MAX_CONTEXT_VALUES, MIN_CLICKS = 30, 20
SIGNIFICANCE = 1e-4  # low, since a log has many columns
MIN_SLOPE_GAP, MIN_RATE_RATIO = 0.25, 1.5  # smaller differences are not worth a context
SLOPES = np.linspace(-1, 3, 81)


def differences(
    rows: pd.DataFrame, names: Iterable[str], label: pd.Series, position: pd.Series
) -> Iterator[tuple[str, str]]:
    """Yield each column among `names` that should be in `log.context`, with the reason."""
    labelled = pd.DataFrame({"label": label, "position": position}).dropna()
    for name in names:
        if 1 < rows[name].nunique() <= MAX_CONTEXT_VALUES:
            cells = labelled.groupby([rows[name], "position"]).label.agg(["size", "sum"])
            if len(cells) and (reason := attention_difference(name, cells)):
                yield name, reason


def attention_difference(name: str, cells: pd.DataFrame) -> str | None:
    """Say how attention differs between the values of column `name`, or return None if it does not.

    The values may count positions from different bases, lose clicks down the page at different
    rates, or get different click rates in the same positions. `cells` has the number of rows
    (`size`) and of clicks (`sum`) for each value and position.
    """
    shown, clicks = (cells[column].unstack(fill_value=0) for column in ("size", "sum"))
    has_enough_clicks = clicks.sum(axis=1) >= MIN_CLICKS
    shown, clicks = shown[has_enough_clicks], clicks[has_enough_clicks]
    if len(shown) < 2:
        return None
    # A value whose rows begin at 0, beside one whose rows begin at 1, counts from another base.
    bases = (shown > 0).idxmax(axis=1)
    if set(bases) == {0, 1} and (shown.max(axis=1) >= MIN_CLICKS).all():
        return f"positions start at 0 for {bases.idxmin()!r}, and at 1 for {bases.idxmax()!r}"

    # The likelihood of where each value's clicks lie, if the click rate is position^-slope.
    depth = np.log(shown.columns.to_numpy(float) - shown.columns.min() + 1)
    fall = -np.outer(depth, SLOPES)
    likelihood = clicks @ fall - np.log(shown @ np.exp(fall)).mul(clicks.sum(axis=1), axis=0)
    slopes = pd.Series(SLOPES[likelihood.to_numpy().argmax(1)], shown.index)
    slopes = slopes[(shown > 0).sum(axis=1) > 1]
    likelihood_ratio = 2 * (likelihood.max(axis=1).sum() - likelihood.sum().max())
    if chi2.sf(likelihood_ratio, len(shown) - 1) < SIGNIFICANCE and np.ptp(slopes) >= MIN_SLOPE_GAP:
        return f"clicks fall faster down the page for {slopes.idxmax()!r} than {slopes.idxmin()!r}"

    # Any useful field moves the click rate, so a gap counts only in a column named like a context.
    expected = shown @ (clicks.sum() / shown.sum()).fillna(0)
    rates = clicks.sum(axis=1) / expected
    is_significant = chi2.sf((expected * (rates - 1) ** 2).sum(), len(shown) - 1) < SIGNIFICANCE
    if CONTEXTS.search(name) and is_significant and rates.max() >= MIN_RATE_RATIO * rates.min():
        ratio, high, low = rates.max() / rates.min(), rates.idxmax(), rates.idxmin()
        return f"the same positions get {ratio:.1f} times the clicks for {high!r} as for {low!r}"
    return None
