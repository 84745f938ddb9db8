"""Finding the columns whose values differ in how attention falls, for `log.context`."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.stats import chi2

from pipelines.tools.onboarding.roles import CONTEXTS

MOST_VALUES, LEAST_CLICKS = 30, 20  # of a column, and of a value that is judged
SIGNIFICANCE = 1e-4  # low, since a log has many columns
LEAST_SLOPE_GAP, LEAST_RATE_RATIO = 0.25, 1.5  # smaller differences are not worth a context
SLOPES = np.linspace(-1, 3, 81)


def differences(
    rows: pd.DataFrame, names: Iterable[str], label: pd.Series, position: pd.Series
) -> Iterator[tuple[str, str]]:
    """Each column among `names` that should be a context, with the reason."""
    known = pd.DataFrame({"label": label, "position": position}).dropna()
    for name in names:
        if 1 < rows[name].nunique() <= MOST_VALUES:
            cells = known.groupby([rows[name], "position"]).label.agg(["size", "sum"])
            if len(cells) and (reason := difference(name, cells)):
                yield name, reason


def difference(name: str, cells: pd.DataFrame) -> str | None:
    """`cells` have the rows (`size`) and the clicks (`sum`) by value and position."""
    shown, clicks = (cells[column].unstack(fill_value=0) for column in ("size", "sum"))
    is_judged = clicks.sum(axis=1) >= LEAST_CLICKS
    shown, clicks = shown[is_judged], clicks[is_judged]
    if len(shown) < 2:
        return None
    # A value whose rows begin at 0, beside one whose rows begin at 1, counts from another base.
    firsts = (shown > 0).idxmax(axis=1)
    if set(firsts) == {0, 1} and (shown.max(axis=1) >= LEAST_CLICKS).all():
        return f"positions start at 0 for {firsts.idxmin()!r}, and at 1 for {firsts.idxmax()!r}"

    # The likelihood of where each value's clicks lie, if the click rate is position^-slope.
    depth = np.log(shown.columns.to_numpy(float) - shown.columns.min() + 1)
    fall = -np.outer(depth, SLOPES)
    likelihood = clicks @ fall - np.log(shown @ np.exp(fall)).mul(clicks.sum(axis=1), axis=0)
    slopes = pd.Series(SLOPES[likelihood.to_numpy().argmax(1)], shown.index)
    slopes = slopes[(shown > 0).sum(axis=1) > 1]
    gain = 2 * (likelihood.max(axis=1).sum() - likelihood.sum().max())
    if chi2.sf(gain, len(shown) - 1) < SIGNIFICANCE and np.ptp(slopes) >= LEAST_SLOPE_GAP:
        return f"clicks fall faster down the page for {slopes.idxmax()!r} than {slopes.idxmin()!r}"

    # Any useful field moves the click rate, so that alone counts only under a context's name.
    expected = shown @ (clicks.sum() / shown.sum()).fillna(0)
    rates = clicks.sum(axis=1) / expected
    is_sure = chi2.sf((expected * (rates - 1) ** 2).sum(), len(shown) - 1) < SIGNIFICANCE
    if CONTEXTS.search(name) and is_sure and rates.max() >= LEAST_RATE_RATIO * rates.min():
        ratio, high, low = rates.max() / rates.min(), rates.idxmax(), rates.idxmin()
        return f"the same positions get {ratio:.1f} times the clicks for {high!r} as for {low!r}"
    return None
