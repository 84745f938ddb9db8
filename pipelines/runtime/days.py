"""Ranges of days, and how they are written in messages."""

from collections.abc import Collection
from datetime import date, timedelta
from itertools import groupby

from pipelines.runtime.errors import DibError

MAX_DAYS = 3660  # in any window or range
DAYS_PER_JOB = 31  # how many days of a table one Spark job builds, by default


def span(day: date, first: int, last: int) -> list[date]:
    """Return the days from `day + first` to `day + last`, both included."""
    return [day + timedelta(offset) for offset in range(first, last + 1)]


def days_between(first: date, last: date) -> list[date]:
    """Return the days that `--from` and `--to` name, both included."""
    if first > last:
        raise DibError(f"--from {first} is after --to {last}")
    if (last - first).days >= MAX_DAYS:
        raise DibError(f"--from and --to may span {MAX_DAYS:,} days at most")
    return span(first, 0, (last - first).days)


def listed(days: Collection[date]) -> str:
    """Format the first and the last day, as in `2026-03-01 to 2026-03-04`. Gaps are not shown."""
    return f"{min(days)} to {max(days)}" if len(days) > 1 else str(min(days))


def stretches(days: Collection[date]) -> str:
    """Format each unbroken run of days, as in `2026-03-01 to 2026-03-02, 2026-03-04`."""
    unbroken = groupby(enumerate(sorted(days)), lambda pair: pair[1] - timedelta(pair[0]))
    return ", ".join(listed([day for _, day in stretch]) for _, stretch in unbroken)
