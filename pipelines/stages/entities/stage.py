"""The entities stage: the fields of each user, item and other key, as they are when a day begins.

Lists and serving join these tables. `features` computes the same fields with the same code, but
only for the keys that its events have, since a training window would need every key on every day.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import History, Inputs, Output, Stage, Workspace
from pipelines.io.frames import on_days, union
from pipelines.runtime.days import span
from pipelines.stages.audit.dimensions import count_matches, dimension_faults
from pipelines.stages.entities.key_tables import Key, KeyTables, table_name
from pipelines.stages.features import declared, fields
from pipelines.stages.features import stage as features
from pipelines.stages.features.joins import (
    DimensionRows,
    key_requests,
    load_dimension,
    with_dimension_columns,
)
from pipelines.stages.features.snapshots import StageDimensions
from pipelines.stages.features.values import typed
from pipelines.stages.train.row_context import with_served_stats


def reads(config: Config) -> dict[str, tuple[int, int]]:
    """The dimensions are audited against the features of the day before."""
    first = -max(declared.history_days(config), config.train.window_days)
    stats = features.reads(config).get("stats", (0, 0))
    return {"ingest": (first, -1), "stats": stats, "features": (-1, -1)}


def key_tables_of(config: Config, inputs: Inputs, workspace: Workspace) -> KeyTables:
    """Return which table holds each field. Its lookups have no rows."""
    lookups = StageDimensions(config, inputs, workspace).without_rows()
    return KeyTables(config, lookups, inputs.source.columns)


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    opened = StageDimensions(config, inputs, workspace).from_day(inputs.day - timedelta(1))
    layout = KeyTables(config, opened, inputs.source.columns)
    past = features.history_inputs_of(config, inputs, workspace)
    lookups = (lookup for lookup in layout.lookups if lookup.columns)
    dimensions = [load_dimension(lookup, config, workspace.scratch) for lookup in lookups]
    logged = fields.logged_columns(config, layout.lookups)
    events = fields.with_logged_text(inputs.table("events"), logged, layout.log_columns)
    events = fields.with_time_fields(typed(events, logged, config), dimensions, config)
    first = reads(config)["ingest"][0]
    tables = entity_tables(
        events.where(on_days(span(inputs.day, first, -1))), dimensions, past, layout, inputs.day
    )
    items = with_served_stats(tables["item_features"], inputs.table("item_stats")).drop("_forecast")
    outcome = {"rows_in": total_rows(inputs.records["ingest"])}
    audit = partial(undated_faults, config, events, dimensions, inputs.records["features"])
    return Output(tables | {"item_features": items}, {inputs.day: outcome}, audit)


def undated_faults(
    config: Config,
    events: DataFrame,
    dimensions: Sequence[DimensionRows],
    days: Collection[date],
    history: History,
) -> Iterator[str]:
    """Audit the undated dimensions on the events of `days`, whose features are built already.

    Such a table may have been replaced since, and that makes no day of `features` stale.
    """
    day_events, tables = events.where(on_days(days)), []
    for dimension in dimensions:
        if days and not (lookup := dimension.lookup).is_dated:
            keyed = with_dimension_columns(day_events, dimensions, lookup.log_key)
            tables.append(replace(dimension, requests=key_requests(keyed, lookup)))
    matches = [count_matches(table, days) for table in tables]
    return dimension_faults(config, tables, matches, days, history)


def entity_tables(
    events: DataFrame,
    dimensions: Sequence[DimensionRows],
    past: fields.HistoryInputs,
    layout: KeyTables,
    day: date,
) -> dict[str, DataFrame]:
    """Return each table by name, for `day`. `events` are those of the days before it."""
    histories = list(fields.history_tables(events, dimensions, past, layout.config, every_key=True))
    tables = {}
    for key, names in layout.columns.items():
        rows = known_keys(events, dimensions, layout, key).withColumn("event_date", F.lit(day))
        rows = rows.withColumns({n: F.col(r) for n, r in layout.aliases.items() if r in key})
        rows = with_dimension_columns(rows, dimensions, names)
        for history_key, history in histories:
            if set(history.columns).difference(history_key).intersection(names):
                rows = rows.join(history, [*history_key, "event_date"], "left")
        tables[table_name(key)] = layout.with_starting_values(rows).select(
            "event_date", *key, *names
        )
    return tables


def known_keys(
    events: DataFrame, dimensions: Sequence[DimensionRows], layout: KeyTables, key: Key
) -> DataFrame:
    """Return each value of the key that the events have, or that a dimension of that key has."""
    values = [with_dimension_columns(events, dimensions, key).select(*key)]
    for dimension in dimensions:
        if layout.unaliased(dimension.lookup.log_key) == key:
            text = dimension.rows.select(dimension.lookup.key).toDF(*key)
            values.append(typed(text, set(key) - set(declared.IDS), layout.config))
    return union(values).dropna().distinct()


STAGE = Stage(
    "entities",
    version=1,
    writes=("item_features",),
    reads=reads,
    build=build,
    depends_on=features.depends_on,
    settings_name="the `fields` settings or a dimension",
    is_daily=True,
    may_retype=True,
)
