"""Estimate how much of each outcome has had time to arrive. Times are in whole epoch hours."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dib_model.batch import OutcomeTotals

SURPRISING_COUNT = 7  # a day with no outcome at all is broken if it should have had this many


@dataclass(frozen=True)
class Arrivals:
    """What is known of one outcome in a window."""

    days: list[date]  # those for whose impressions it was recorded
    last_hour: int  # of the latest that has arrived
    shares: NDArray  # the share that has arrived, by the hours from an impression to `last_hour`
    totals: OutcomeTotals


def arrived_shares(age: NDArray, delay: NDArray, count: NDArray) -> NDArray:
    """Return the share of outcomes whose delay is at most 0, 1, 2, ... hours.

    `count` outcomes came `delay` hours after impressions that are now `age` hours old. Long delays
    of recent impressions cannot have been seen, so each step of the curve is taken from those that
    are old enough (Lynden-Bell, 1971).
    """
    size = delay.max(initial=0) + 1
    exactly = np.bincount(delay, count, size)
    too_young = np.bincount(age + 1, count, size).cumsum()[:size]
    earlier_share = 1 - exactly / (exactly.cumsum() - too_young + 0.5)
    return np.append(earlier_share[:0:-1].cumprod()[::-1], 1.0)


def arrivals_of(cells: pd.DataFrame, rows: Mapping[date, int], is_late: bool) -> Arrivals | None:
    """Summarise an outcome, or return None if the days that `rows` counts have none of it.

    `cells` have the `events`, `value` and `squares` for each `shown_date`, `shown` hour and `came`
    hour, with the `first_day` and `last_day` on which one came. An outcome that `is_late` has a
    log of its own.

    The days before the first outcome are left out, since it may not yet have been logged. So is a
    day that has none, when that cannot be chance.
    """
    if not cells.empty:
        cells = cells[cells.shown_date.isin(rows) & (cells.shown_date >= cells.first_day.min())]
    if cells.empty:
        return None
    days = pd.DataFrame({"rows": rows}).sort_index().loc[cells.shown_date.min() :]
    days["events"] = cells.groupby("shown_date").events.sum()
    last_hour, shares = 0, np.ones(1)
    if is_late:
        last_hour = int(cells.came.max())
        age, delay = (np.asarray(hour - cells.shown, int) for hour in (last_hour, cells.came))
        shares = arrived_shares(age, delay, np.asarray(cells.events))
        days_old = np.array([(cells.last_day.max() - day).days for day in days.index])
        hours_old = 24 * days_old[:, None] + np.arange(24)
        days["rows"] *= (shares.take(hours_old, mode="clip") * (hours_old >= 0)).mean(1)
    usual = days.rows * days.events.sum() / days.dropna().rows.sum()
    days = days[days.events.notna() | (usual < SURPRISING_COUNT)]
    value = cells.value.sum()
    totals = OutcomeTotals(value / days.rows.sum(), cells.squares.sum() / value)
    return Arrivals(list(days.index), last_hour, shares, totals)
