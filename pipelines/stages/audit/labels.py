"""Which days are broken: their click rate or their volume is far from that of the days around them.

A day is compared with the median of its neighbours, so an outage of up to a week is found, and a
change that lasts longer becomes the usual. Everything here works on a few totals for each day.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from statistics import median_high, median_low
from typing import NamedTuple

from pipelines.stages.stats.settings import Stats

NEIGHBOURS = 15  # the nearest days that a day is compared with, itself included
ENOUGH_ROWS = 200  # with fewer, no share is sure enough to hold a day back
ENOUGH_CLICKS = 5  # a day with fewer clicks, or fewer other rows, says nothing of the usual rate
SURGE = 2.5  # a day is also broken if its clicks rise, or its non-clicks fall, by this factor
SIGNIFICANT_DEVIANCE = 20  # about four and a half standard errors
SIGNIFICANT_SPREADS = 6  # median deviations between days, which is four standard deviations
LEAST_CONTEXT_SHARE = 0.05  # contexts with a smaller share of a day's rows are judged together
LEAST_HARM = 0.15  # the share of a day's clicks that one context must lose or gain to break it


class Total(NamedTuple):
    """The rows and clicks of a day and a context whose labels were settled `wait` days later."""

    day: date
    uniform: bool
    context: str | None
    wait: int
    rows: int
    clicks: int


class Group(NamedTuple):
    """A kind of row. Its click rate is compared only with that of the same kind on other days."""

    uniform: bool
    context: str | None


@dataclass
class Tally:
    """The rows of one day and group, with their clicks by how many days later they came."""

    rows: int = 0
    clicks_by_wait: Counter[int] = field(default_factory=Counter)

    def clicks(self, within_days: int) -> int:
        """Return the clicks that came within so many days. The rows' own day is the first."""
        return sum(count for wait, count in self.clicks_by_wait.items() if wait < within_days)


Tallies = Mapping[date, Mapping[Group, Tally]]


class Comparison(NamedTuple):
    """Some of a day's rows and their clicks, with the clicks `expected` on a usual day."""

    rows: int
    clicks: int
    expected: float
    spread: float  # the median distance of a day's click rate from the usual, in the logarithm


def broken_days(totals: Iterable[Total], as_of: date, settings: Stats) -> dict[date, str]:
    """Return the broken days with their reasons, by what was known when `as_of` began."""
    days = tallied([total for total in totals if total.day < as_of])
    with_clicks = [day for day in days if clicks_of(days, day, as_of) >= ENOUGH_CLICKS]
    broken = {}
    for day in sorted(days):
        for check, others in ((volume_fault, list(days)), (click_rate_fault, with_clicks)):
            nearest = sorted(others, key=lambda other: (abs(other - day), other))[:NEIGHBOURS]
            weekly = [other for other in others if other.weekday() == day.weekday()]
            fault = check(days, day, nearest, as_of, settings)
            # A weekend is not broken for being unlike the working days.
            if fault and (len(weekly) < 3 or check(days, day, weekly, as_of, settings)):
                broken[day] = fault
    return broken


def tallied(totals: Sequence[Total]) -> Tallies:
    """Add up the totals by day and `Group`. A day's small contexts are merged, under None."""
    sizes: dict[date, Counter[str | None]] = defaultdict(Counter)
    for total in totals:
        sizes[total.day][total.context] += total.rows
    min_rows = {day: LEAST_CONTEXT_SHARE * contexts.total() for day, contexts in sizes.items()}
    days: dict[date, dict[Group, Tally]] = {day: defaultdict(Tally) for day in sizes}
    for day, uniform, context, wait, rows, clicks in totals:
        tally = days[day][Group(uniform, context if sizes[day][context] >= min_rows[day] else None)]
        tally.rows += rows
        tally.clicks_by_wait[wait] += clicks
    return days


def rows_of(days: Tallies, day: date) -> int:
    return sum(tally.rows for tally in days[day].values())


def clicks_of(days: Tallies, day: date, as_of: date) -> int:
    """Return the clicks on the day's rows that were known when `as_of` began."""
    return sum(tally.clicks((as_of - day).days) for tally in days[day].values())


def volume_fault(
    days: Tallies, day: date, others: Collection[date], as_of: date, settings: Stats
) -> str | None:
    """Return a reason if the day has far fewer rows than the median of the days `others`."""
    rows, usual = rows_of(days, day), median_high(rows_of(days, other) for other in others)
    if usual >= ENOUGH_ROWS and rows < settings.min_volume_share * usual:
        return f"it has {rows:,} rows, and {usual:,} is usual (stats.min_volume_share)"
    return None


def click_rate_fault(
    days: Tallies, day: date, others: Collection[date], as_of: date, settings: Stats
) -> str | None:
    """Return a reason if the day's click rate is far from that of the days `others`.

    The rate is checked overall and in each large context. A day with enough rows also fails if no
    day has any clicks.
    """
    if not settings.min_click_share:
        return None
    rows = rows_of(days, day)
    if rows >= ENOUGH_ROWS and not any(click_delays(days, as_of)):
        return f"all its {rows:,} rows have label 0 (stats.min_click_share)"
    groups = dict(compared(days, day, others, as_of))
    if not groups:
        return None
    expected = sum(part.expected for part in groups.values())
    overall = Comparison(
        rows=sum(part.rows for part in groups.values()),
        clicks=sum(part.clicks for part in groups.values()),
        expected=expected,
        spread=sum(part.spread * part.expected for part in groups.values()) / expected,
    )
    parts = [(f" in {group.context}", part) for group, part in groups.items() if group.context]
    for where, part in [("", overall), *sorted(parts)]:
        if abs(part.clicks - part.expected) >= LEAST_HARM * expected and is_far(part, settings):
            return (
                f"its click rate{where} is {part.clicks / part.rows:.2%}, and "
                f"{part.expected / part.rows:.2%} is usual (stats.min_click_share)"
            )
    return None


def click_delays(days: Tallies, as_of: date) -> Iterator[int]:
    """Yield the delays, in days, with which the clicks known before `as_of` came.

    A click on the day of its impression has a delay of 1. A delay may be yielded more than once.
    """
    for day, groups in days.items():
        for tally in groups.values():
            for wait, clicks in tally.clicks_by_wait.items():
                if clicks and wait < (as_of - day).days:
                    yield wait + 1


def compared(
    days: Tallies, day: date, others: Collection[date], as_of: date
) -> Iterator[tuple[Group, Comparison]]:
    """Yield each group of the day's rows, with its clicks and those that it would usually have.

    The usual rate is the median over the days `others`, and a group that has none is left out.
    Those days' clicks are counted over only as many days as this day's have had to arrive.
    """
    age = min((as_of - day).days, max(click_delays(days, as_of), default=1))
    old_enough = [days[other] for other in others if (as_of - other).days >= age]
    for group, tally in days[day].items():
        counts = [(d[group].clicks(age), d[group].rows) for d in old_enough if group in d]
        rates = [n / rows for n, rows in counts if min(n, rows - n) >= ENOUGH_CLICKS]
        if rates:
            usual = median_high(rates)
            spread = median_low(abs(math.log(rate / usual)) for rate in rates)
            yield group, Comparison(tally.rows, tally.clicks(age), usual * tally.rows, spread)


def is_far(comparison: Comparison, settings: Stats) -> bool:
    """Return whether there are far too few or far too many clicks.

    The gap must be more than chance and the ordinary change from day to day explain.
    """
    rows, clicks, expected, spread = comparison
    if clicks < settings.min_click_share * expected or clicks > SURGE * expected:
        return is_significant(clicks, expected, spread)
    ignored, usually_ignored = rows - clicks, rows - expected
    return SURGE * ignored < usually_ignored and is_significant(ignored, usually_ignored, spread)


def is_significant(count: int, expected: float, spread: float) -> bool:
    """Return whether `count` differs from `expected` by more than noise explains.

    It must stand out both from Poisson noise and from `spread`, the usual change between days in
    the logarithm. A count of zero is tested against Poisson noise alone.
    """
    if not count:
        return 2 * expected > SIGNIFICANT_DEVIANCE
    distance = math.log(count / expected)
    poisson_deviance = 2 * (count * distance - (count - expected))
    return poisson_deviance > SIGNIFICANT_DEVIANCE and abs(distance) > SIGNIFICANT_SPREADS * spread
