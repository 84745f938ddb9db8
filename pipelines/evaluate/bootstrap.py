"""Intervals from a bootstrap by user.

Executors sum each bucket of users, and the driver resamples the buckets. Buckets are as independent
as users are, so that gives the same interval, at a cost that does not grow with the users.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.evaluate.slices import exact_sum

BUCKETS, RESAMPLES = 2048, 2000
FEWEST_USERS = 20  # fewer give an interval that is far too narrow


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


def unit() -> Column:
    """What is resampled: the user, or the row if it has none."""
    return F.coalesce("user_id", F.concat_ws(" ", "event_date", "event_id"))


def bucket() -> Column:
    return F.pmod(F.xxhash64(unit()), F.lit(BUCKETS)).alias("bucket")


def bucket_sums(rows: DataFrame, values: Mapping[str, Column], *by: str) -> pd.DataFrame:
    """Indexed by `bucket`, and the columns `by`."""
    sums = (exact_sum(value).alias(name) for name, value in values.items())
    found = rows.groupBy(bucket(), *by).agg(*sums).toArrow().to_pandas()
    return found.set_index(["bucket", *by]).fillna(0).sort_index()


def resampled(sums: pd.DataFrame) -> pd.DataFrame:
    """From a row for each bucket: a row of totals as they are, and then one for each resample."""
    count = len(sums)
    times = np.ones((1, count))
    if count >= FEWEST_USERS:
        drawn = np.random.default_rng(0).multinomial(count, times[0] / count, RESAMPLES)
        times = np.vstack([times, drawn])
    return pd.DataFrame(times @ sums.fillna(0).to_numpy(float), columns=sums.columns)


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
