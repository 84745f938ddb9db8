"""Intervals from a bootstrap by user.

Executors sum each bucket of users, and the driver resamples the buckets. Buckets are as independent
as users are, so that gives the same interval, at a cost that does not grow with the users.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import REQUEST
from pipelines.stages.evaluate.slices import exact_sum

BUCKETS, RESAMPLES = 512, 2000
FEWEST_USERS, FEWEST_CLICKS = 20, 10  # fewer give an interval that is far too narrow
TOO_FEW = "too few users or clicks to narrow the interval"


class Estimate(NamedTuple):
    value: float | None
    low: float | None = None  # of the 95% interval
    high: float | None = None
    note: str | None = None

    @property
    def verdict(self) -> str:
        """Of a gain: a tie, unless its interval leaves out zero."""
        return "better" if (self.low or 0) > 0 else "worse" if (self.high or 0) < 0 else "tie"

    def spelled(self, form: str) -> str:
        if self.value is None:
            return self.note or ""
        interval = "" if self.low is None else f" ({self.low:{form}} to {self.high:{form}})"
        return f"{self.value:{form}}{interval}"


Estimates = dict[tuple[str, str], Estimate]  # by slice and name


class Measured(float):
    """A metric that remembers its value in each resample, of which there may be none."""

    resamples: NDArray

    @classmethod
    def of(cls, statistic: pd.Series) -> Self:
        """From a function of `resampled` totals."""
        measured = cls(statistic.iloc[0])
        measured.resamples = statistic.to_numpy()[1:]
        return measured


def unit(rows: DataFrame) -> Column:
    """What is resampled: the user, or for an anonymous row its request, or else the row itself."""
    request = [REQUEST] if REQUEST in rows.columns else []
    row = (name for name in ("event_date", "event_id") if name in rows.columns)
    return F.coalesce("user_id", *request, F.concat_ws(" ", *row))


def bucket(rows: DataFrame) -> Column:
    return F.pmod(F.xxhash64(unit(rows)), F.lit(BUCKETS)).alias("bucket")


def bucket_sums(rows: DataFrame, values: Mapping[str, Column], *by: str) -> pd.DataFrame:
    """Indexed by `bucket`, and the columns `by`."""
    sums = (exact_sum(value).alias(name) for name, value in values.items())
    found = rows.groupBy(bucket(rows), *by).agg(*sums).toArrow().to_pandas()
    return found.set_index(["bucket", *by]).fillna(0).sort_index()


@lru_cache(maxsize=8)
def times_drawn(count: int) -> NDArray:
    """[1 + resamples, buckets]. The draws are fixed, so sums over the same buckets are paired."""
    once = np.ones((1, count))
    if count < FEWEST_USERS:
        return once
    return np.vstack(
        [once, np.random.default_rng(0).multinomial(count, once[0] / count, RESAMPLES)]
    )


def resampled(sums: pd.DataFrame) -> pd.DataFrame:
    """From a row for each bucket: a row of totals as they are, and then one for each resample."""
    totals = times_drawn(len(sums)) @ sums.fillna(0).to_numpy(float)
    return pd.DataFrame(totals, columns=sums.columns)


def resampled_by_slice(
    rows: DataFrame, values: Mapping[str, Column]
) -> Iterator[tuple[tuple[str, str], pd.DataFrame]]:
    """Each model and slice of `sliced` rows, with its `resampled` totals.

    If the values include `clicks`, a slice with too few of them gets no resamples."""
    sums = bucket_sums(rows, values, "model_id", "slice")
    for key, own in sums.groupby(["model_id", "slice"]):
        totals = resampled(own)
        has_few_clicks = "clicks" in values and totals.clicks[0] < FEWEST_CLICKS
        yield key, totals[:1] if has_few_clicks else totals


def finite(statistics: Mapping[str, pd.Series]) -> dict[str, Measured]:
    """Leave out the statistics that the rows do not define."""
    return {name: Measured.of(s) for name, s in statistics.items() if np.isfinite(s.iloc[0])}


def estimate(statistic: pd.Series, note: str | None = None) -> Estimate:
    """Of a function of `resampled` totals. Too many undefined resamples leave it no interval."""
    value, others = statistic.iloc[0], statistic.to_numpy()[1:]
    if not np.isfinite(value):
        return Estimate(None, note="no clicks to go by")
    others = others[np.isfinite(others)]
    if len(others) < 0.99 * RESAMPLES:
        return Estimate(float(value), note=note)
    low, high = np.quantile(others, [0.025, 0.975]).tolist()
    return Estimate(float(value), low, high, note)


def with_interval(value: float, most: float) -> Estimate:
    """Of a metric that lies between 0 and `most`. A count, which is not `Measured`, has none.

    Where the rows are too few to resample, the interval is the metric's whole range."""
    if not isinstance(value, Measured):
        return Estimate(value)
    _, low, high, _ = estimate(pd.Series([value, *value.resamples]))
    if low is None or high is None:
        return Estimate(float(value), 0.0, most, TOO_FEW)
    return Estimate(float(value), max(low, 0.0), min(high, most))
