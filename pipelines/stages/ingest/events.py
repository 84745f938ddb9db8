"""Expressions over the columns of `events` that several stages share."""

from datetime import date

from pyspark.sql import Column
from pyspark.sql import functions as F


def label_settled_on() -> Column:
    """Return the day on which an event's label was settled: its click's day, or else its own.

    The label counts as history only from the day after.
    """
    return F.coalesce(F.to_date("click_time"), F.col("event_date"))


def label_as_of(day: date) -> Column:
    """Return the label as it stood when `day` began: a click on or after that day counts as 0."""
    return F.when(label_settled_on() < day, F.col("label")).otherwise(0)


def lot(purpose: str) -> Column:
    """Return a pseudo-random number in [0, 1) for each event, the same in every run.

    Compare it with a share to sample events. Each `purpose` gives independent numbers.
    """
    return F.pmod(F.xxhash64("event_date", "event_id", F.lit(purpose)), F.lit(2**30)) / 2**30
