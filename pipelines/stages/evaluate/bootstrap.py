"""Confidence intervals from a bootstrap by user.

Users are hashed into buckets. Executors sum each bucket, and the driver resamples the buckets.
Buckets are as independent as users are, so that gives the same interval as resampling users, at a
cost that does not grow with their number.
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
    """A value with its 95% interval, if it has one.

    `note` says what the value rests on, or why the value or the interval is missing.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    note: str | None = None

    @property
    def verdict(self) -> str:
        """Return "better" or "worse" if a gain's interval leaves out zero, and otherwise "tie"."""
        return "better" if (self.low or 0) > 0 else "worse" if (self.high or 0) < 0 else "tie"

    def spelled(self, format_spec: str) -> str:
        """Format the estimate as "value (low to high)". If there is no value, return the note."""
        if self.value is None:
            return self.note or ""
        interval = (
            "" if self.low is None else f" ({self.low:{format_spec}} to {self.high:{format_spec}})"
        )
        return f"{self.value:{format_spec}}{interval}"


Estimates = dict[tuple[str, str], Estimate]  # by slice and name


class Measured(float):
    """A metric's value that also carries its value in each resample. `resamples` may be empty."""

    resamples: NDArray

    @classmethod
    def of(cls, statistic: pd.Series) -> Self:
        """Build one from a series that has the observed value first, and then each resample's."""
        measured = cls(statistic.iloc[0])
        measured.resamples = statistic.to_numpy()[1:]
        return measured


def unit(rows: DataFrame) -> Column:
    """Return the id of the unit that the bootstrap resamples.

    That is the user, or for an anonymous row its request, or else the row itself.
    """
    request = [REQUEST] if REQUEST in rows.columns else []
    row_key = (name for name in ("event_date", "event_id") if name in rows.columns)
    return F.coalesce("user_id", *request, F.concat_ws(" ", *row_key))


def bucket(rows: DataFrame) -> Column:
    """Return the column `bucket`, a hash below `BUCKETS` that all of a user's rows share."""
    return F.pmod(F.xxhash64(unit(rows)), F.lit(BUCKETS)).alias("bucket")


def bucket_sums(rows: DataFrame, values: Mapping[str, Column], *by: str) -> pd.DataFrame:
    """Sum each of `values` by bucket and by the columns `by`, which index the result."""
    sums = (exact_sum(value).alias(name) for name, value in values.items())
    totals = rows.groupBy(bucket(rows), *by).agg(*sums).toArrow().to_pandas()
    return totals.set_index(["bucket", *by]).fillna(0).sort_index()


@lru_cache(maxsize=8)
def times_drawn(bucket_count: int) -> NDArray:
    """Return how often each resample draws each bucket, with the shape [1 + resamples, buckets].

    The first row is all ones, and stands for the data as observed. With too few buckets it is the
    only row. The draws are fixed, so sums over the same buckets are paired.
    """
    once = np.ones((1, bucket_count))
    if bucket_count < FEWEST_USERS:
        return once
    return np.vstack(
        [
            once,
            np.random.default_rng(0).multinomial(bucket_count, once[0] / bucket_count, RESAMPLES),
        ]
    )


def resampled(sums: pd.DataFrame) -> pd.DataFrame:
    """Add up `sums`, which has a row for each bucket, as observed and in each resample.

    Row 0 of the result has the observed totals, and each later row has one resample's. A metric
    computed from its columns is therefore a series that `estimate` can take.
    """
    totals = times_drawn(len(sums)) @ sums.fillna(0).to_numpy(float)
    return pd.DataFrame(totals, columns=sums.columns)


def resampled_by_slice(
    rows: DataFrame, values: Mapping[str, Column]
) -> Iterator[tuple[tuple[str, str], pd.DataFrame]]:
    """Yield each (model id, slice) of `rows`, with the `resampled` totals of `values` in it.

    `rows` have the column `slice`, from `sliced`. If the values include `clicks`, a slice with too
    few of them gets no resamples.
    """
    sums = bucket_sums(rows, values, "model_id", "slice")
    for key, slice_sums in sums.groupby(["model_id", "slice"]):
        totals = resampled(slice_sums)
        has_few_clicks = "clicks" in values and totals.clicks[0] < FEWEST_CLICKS
        yield key, totals[:1] if has_few_clicks else totals


def finite(statistics: Mapping[str, pd.Series]) -> dict[str, Measured]:
    """Convert each statistic to `Measured`, but omit any whose observed value is not finite."""
    return {name: Measured.of(s) for name, s in statistics.items() if np.isfinite(s.iloc[0])}


def estimate(statistic: pd.Series, note: str | None = None) -> Estimate:
    """Return a statistic's observed value, with the middle 95% of its resamples as the interval.

    `statistic` is computed from `resampled` totals, so the observed value comes first. If there are
    no resamples, or over 1% of them are undefined, there is no interval.
    """
    value, resamples = statistic.iloc[0], statistic.to_numpy()[1:]
    if not np.isfinite(value):
        return Estimate(None, note="no clicks to go by")
    resamples = resamples[np.isfinite(resamples)]
    if len(resamples) < 0.99 * RESAMPLES:
        return Estimate(float(value), note=note)
    low, high = np.quantile(resamples, [0.025, 0.975]).tolist()
    return Estimate(float(value), low, high, note)


def with_interval(value: float, most: float, least: float = 0.0) -> Estimate:
    """Return a metric between `least` and `most` as an `Estimate`, with its interval.

    A count, which is not `Measured`, gets no interval. Where the rows are too few to resample, the
    interval is the metric's whole range.
    """
    if not isinstance(value, Measured):
        return Estimate(value)
    _, low, high, _ = estimate(pd.Series([value, *value.resamples]))
    if low is None or high is None:
        return Estimate(float(value), least, most, TOO_FEW)
    return Estimate(float(value), max(low, least), min(high, most))
