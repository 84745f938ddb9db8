"""Expressions over the columns of `events` that several stages share."""

from datetime import date

from pyspark.sql import Column
from pyspark.sql import functions as F


def known_on() -> Column:
    """The day on which an event's label was settled. It is history only from the day after."""
    return F.coalesce(F.to_date("click_time"), F.col("event_date"))


def label_as_of(day: date) -> Column:
    """The label as it stood when `day` began."""
    return F.when(known_on() < day, F.col("label")).otherwise(0)


def lot(purpose: str) -> Column:
    """A number in [0, 1) for each event, the same in every run."""
    return F.pmod(F.xxhash64("event_date", "event_id", F.lit(purpose)), F.lit(2**30)) / 2**30
