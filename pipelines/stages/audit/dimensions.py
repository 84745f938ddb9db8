"""Whether the dimensions still describe the log's events.

Two days' events differ too much to show whether a dimension has lost values. So the events of a day
that is already built are matched with the dimension again, and the counts are compared with those
that `runs` recorded when it was built.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from itertools import chain
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.engine.stage import History
from pipelines.io.frames import on_days
from pipelines.runtime.console import say
from pipelines.runtime.days import stretches
from pipelines.stages.audit.labels import ENOUGH_ROWS
from pipelines.stages.features.declared import resolve
from pipelines.stages.features.joins import DimensionRows, join_conditions, same_key

LEAST_UNMATCHED = 20  # this many events of a day may always lack a row, whatever their share
SEVERAL_VALUES = 4  # a column with fewer, such as a flag, may well come to have only one


class Filled(NamedTuple):
    """How well one column of a dimension covered a day's events. `runs` keeps it under `filled`."""

    share: float  # the share of the events with a key that got a value
    values: int  # the approximate number of distinct values


class Matches(NamedTuple):
    """How many of a day's events found a row in one dimension.

    Events without a key, such as anonymous ones, are not counted.
    """

    events: int
    unmatched: int  # the events whose key has no row that is valid on that day
    filled: Mapping[str, Filled]  # by column


def keyed_requests(table: DimensionRows, days: Collection[date]) -> DataFrame:
    """Return the number of `_events` for each of the days and each key, leaving out null keys."""
    assert table.requests is not None
    return table.requests.where(on_days(days)).dropna(subset=table.lookup.log_key)


def count_matches(table: DimensionRows, days: Collection[date]) -> dict[date, Matches]:
    """Count for each day the events that have no row in the dimension, and each column's values."""
    lookup, requests = table.lookup, keyed_requests(table, days)

    def events(where: Column) -> Column:
        return F.sum(F.when(where, F.col("_events")).otherwise(0))

    def has_value(name: str) -> Column:
        is_list = isinstance(table.rows.schema[name].dataType, ArrayType)
        return F.size(name) > 0 if is_list else F.col(name).isNotNull()

    totals = (
        requests.join(table.rows, join_conditions(requests, lookup), "left")
        .groupBy("event_date")
        .agg(
            F.sum("_events"),
            events(F.col(lookup.key[0]).isNull()),
            F.array(*(events(has_value(name)) for name in lookup.columns)),
            F.array(*(F.approx_count_distinct(name, 0.2) for name in lookup.columns)),
        )
    )
    matches = dict.fromkeys(days, Matches(0, 0, {}))
    for day, count, unmatched, with_value, distinct in totals.collect():
        columns = zip(lookup.columns, with_value, distinct, strict=True)
        filled = {name: Filled(round(n / count, 3), values) for name, n, values in columns}
        matches[day] = Matches(count, unmatched, filled)
    return matches


def dimension_faults(
    config: Config,
    tables: Sequence[DimensionRows],
    matches: Sequence[Mapping[date, Matches]],
    audited_days: Collection[date],
    history: History,
) -> Iterator[str]:
    """Yield a reason for each way in which a dimension fails its audit.

    `matches` has the result of `count_matches` for each of `tables`. Unmatched keys count only on
    the `audited_days`. The days in `log.exclude_days` are not audited at all.
    """
    for table, every_day in zip(tables, matches, strict=True):
        days = {day: every_day[day] for day in every_day.keys() - config.log.exclude_days}
        audited = {day: days[day] for day in days.keys() & audited_days}
        lost = lost_values(config, days, history.records["features"])
        for fault in chain(unmatched_keys(config, table, audited), lost):
            yield f"{table.lookup.settings.origin}: {fault}"


def unmatched_keys(
    config: Config, table: DimensionRows, days: Mapping[date, Matches]
) -> Iterator[str]:
    """Yield a reason if, on any day, too many events have no row in the dimension.

    In a dated dimension, events that come before their key's first row cause only a warning.
    """
    lookup, limit = table.lookup, config.audit.max_unmatched_keys

    def over_the_limit(counts: Mapping[date, int]) -> dict[date, int]:
        allowed = {day: max(limit * days[day].events, LEAST_UNMATCHED) for day in counts}
        return {day: count for day, count in counts.items() if count > allowed[day]}

    over = over_the_limit({day: matches.unmatched for day, matches in days.items()})
    if over and lookup.is_dated:
        # A key whose first row is dated later was new on the day, or the table had not yet begun.
        requests = keyed_requests(table, over)
        absent = requests.join(table.rows, same_key(requests, lookup), "left_anti")
        counts = dict(map(tuple, absent.groupBy("event_date").agg(F.sum("_events")).collect()))
        early, over = over, over_the_limit(counts)
        if late := early.keys() - over.keys():
            say(
                f"over {limit:.0%} of the events of {stretches(late)} come before their first row "
                f"in {lookup.settings.origin}, so its columns are null for them",
                "warning",
            )
    if over:
        count, events = sum(over.values()), sum(days[day].events for day in over)
        yield (
            f"it has no row for the {', '.join(lookup.settings.key)} of {count:,} of {events:,} "
            f"events ({count / events:.0%}) on {stretches(over)}, and audit.max_unmatched_keys "
            f"allows {limit:.0%}"
        )


def lost_values(
    config: Config, days: Mapping[date, Matches], built: Mapping[date, Record]
) -> Iterator[str]:
    """Yield a reason for each column that has lost values since the same days were last built.

    A column fails if it is null for far more of the events, or has one value where it had several.
    `built` has the records of the days' last build.
    """
    ignored = {resolve(config, name) for name in config.audit.ignored_fields}
    for name in sorted({name for matches in days.values() for name in matches.filled} - ignored):
        pairs = [
            (matches.events, Filled(*built[day].details["filled"][name]), matches.filled[name])
            for day, matches in days.items()
            if day in built and name in built[day].details["filled"] and name in matches.filled
        ]
        if (events := sum(count for count, _, _ in pairs)) < ENOUGH_ROWS:
            continue
        before = sum(count * then.share for count, then, _ in pairs) / events
        after = sum(count * now.share for count, _, now in pairs) / events
        had_several = any(then.values >= SEVERAL_VALUES for _, then, _ in pairs)
        has_one = all(now.values <= 1 for _, _, now in pairs)
        if before - after > config.audit.max_null_rise:
            yield (
                f"{name} is now null for {1 - after:.0%} of the events of days on which it was "
                f"null for {1 - before:.0%} (audit.max_null_rise)"
            )
        elif had_several and has_one and before > config.audit.max_null_rise:
            yield f"{name} now has one value on days on which it had several (audit.max_null_rise)"
