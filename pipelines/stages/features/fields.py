"""The steps that give events their fields: logged, looked up, counted, and crossed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import on_days, union
from pipelines.io.names import EVENT_COLUMNS, event_columns
from pipelines.stages.audit.left_out import group_by_left_out_days
from pipelines.stages.features import declared, history
from pipelines.stages.features.dimensions import ROLE_ALIASES, Lookup
from pipelines.stages.features.joins import DimensionRows, with_dimension_columns
from pipelines.stages.ingest.floods import with_flood_marked


class HistoryInputs(NamedTuple):
    """What the counters and the recent clicks need besides the events."""

    position_stats: DataFrame | None  # None if counters are not corrected for position
    left_out: Mapping[date, Collection[date]]  # for each day to build, the days not to count
    flooders: pa.Table = ()  # from `flooding_users`, if there are any


def logged_columns(config: Config, lookups: Sequence[Lookup]) -> list[str]:
    """Return the log's own columns that fields are made from, or that are a dimension's key."""
    needed_columns = declared.source_columns(config).union(*(lookup.log_key for lookup in lookups))
    return sorted(needed_columns.difference(EVENT_COLUMNS, *(lookup.columns for lookup in lookups)))


def with_logged_text(
    events: DataFrame, names: Sequence[str], log_columns: Collection[str]
) -> DataFrame:
    """Select the event columns and the log's columns `names`. One that `events` lack is null."""

    def source(name: str) -> Column:
        if name in ROLE_ALIASES and name not in log_columns:
            return F.col(ROLE_ALIASES[name])
        return F.col(name) if name in events.columns else F.lit(None).cast("string")

    return events.select(*event_columns(events), *(source(name).alias(name) for name in names))


def with_time_fields(
    events: DataFrame, dimensions: Sequence[DimensionRows], config: Config
) -> DataFrame:
    """Add the time fields, such as `hour_of_day`.

    A time field replaces a logged column of the same name, so a dimension that is keyed by that
    column is joined first.
    """
    names = declared.time_fields(config)
    keyed_by_time = (
        rows.lookup for rows in dimensions if set(names).intersection(rows.lookup.log_key)
    )
    events = with_dimension_columns(
        events, dimensions, [name for lookup in keyed_by_time for name in lookup.columns]
    )
    time_values = {"hour_of_day": F.hour("event_time"), "day_of_week": F.weekday("event_date") + 1}
    return events.withColumns({name: time_values[name].cast("string") for name in names})


def history_tables(
    events: DataFrame,
    dimensions: Sequence[DimensionRows],
    past: HistoryInputs,
    config: Config,
    every_key: bool = False,
) -> Iterator[tuple[list[str], DataFrame]]:
    """Yield the recent clicks and then each counter, as its key and a table by key and day.

    The days are those of `past.left_out`. A table has the keys of each day's events. With
    `every_key`, which is for one day, it has the keys that have a history instead.
    """
    groups = [
        history.Target(days, F.expr(on_days(skipped)), every_key)
        for days, skipped in group_by_left_out_days(past.left_out, declared.history_days(config))
    ]
    if declared.has_recent_clicks(config):
        yield ["user_id"], union([history.recent_clicks(events, config, each) for each in groups])
    if keys := declared.counter_keys(config):
        with_floods = with_flood_marked(events, past.flooders)
        with_expected = history.with_expected_clicks(with_floods, past.position_stats, config)
    for name, key in keys.items():
        keyed = with_dimension_columns(with_expected, dimensions, key)
        yield key, union([history.counters(keyed, name, key, config, each) for each in groups])


def with_combined_fields(events: DataFrame, config: Config) -> DataFrame:
    """Add each cross and each match whose parts `events` have."""
    rules = (declared.crosses(config), crossed), (declared.matches(config), overlap)
    return events.withColumns(
        {
            name: combine(*map(F.col, parts))
            for fields, combine in rules
            for name, parts in fields.items()
            if set(parts) <= set(events.columns)
        }
    )


def crossed(*parts: Column) -> Column:
    """Return the parts as a JSON array of texts."""
    return F.to_json(F.array(*(part.cast("string") for part in parts)))


def overlap(*texts: Column) -> Column:
    """Return the share of the shorter text's distinct words that the other has too."""
    shorter = F.least(*(F.array_size(F.array_distinct(words)) for words in texts))
    return F.try_divide(F.array_size(F.array_intersect(*texts)), shorter)
