"""The features stage: give each event the value of every field."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from pyspark.sql import DataFrame

from pipelines.config import Config
from pipelines.engine.ledger import Row, total_rows
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import broadcast_if_small, on_days
from pipelines.io.names import event_columns
from pipelines.stages.audit.dimensions import Matches, count_matches, dimension_faults
from pipelines.stages.audit.left_out import recorded_left_out
from pipelines.stages.features import declared, fields
from pipelines.stages.features.dimensions import Lookup
from pipelines.stages.features.joins import DimensionRows, load_dimension, with_dimension_columns
from pipelines.stages.features.snapshots import StageDimensions
from pipelines.stages.features.values import check_values, typed
from pipelines.stages.ingest.floods import cached_flooding_users
from pipelines.stages.stats.items import lookback


def reads_examination(config: Config) -> bool:
    """Return whether counters are corrected for position, and so need `position_stats`."""
    has_counters = declared.counter_keys(config)
    return bool(has_counters and config.log.position and config.fields.position_corrected)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    """Return the days of each earlier stage that a day needs, as its first and last offsets.

    Both bounds are included. The statistics are needed because they say which earlier days are left
    out, and how each day's rows were examined. The audit of an undated dimension needs the day
    before.
    """
    if not (history_days := declared.history_days(config)):
        return {"ingest": (-any(not d.is_dated for d in config.dimensions), 0)}
    first_offset = min(lookback(config.stats) - history_days, 0)
    if reads_examination(config):
        first_offset = min(first_offset, 1 - max(config.fields.counter_windows))
    return {"ingest": (-history_days, 0), "stats": (first_offset, 0)}


def depends_on(config: Config, dimension_hashes: Sequence[int]) -> object:
    """Return the settings and dimension contents whose change makes a day of `features` stale."""
    return config.fields.model_dump(exclude={"entity"}), config.dimensions, dimension_hashes


def history_inputs_of(config: Config, inputs: Inputs, workspace: Workspace) -> fields.HistoryInputs:
    """Return the curves, left-out days and floods that counters and recent clicks need."""
    stats_records, history_days = inputs.records.get("stats", {}), declared.history_days(config)
    # A log's first day has no statistics.
    is_corrected = reads_examination(config) and stats_records
    return fields.HistoryInputs(
        inputs.table("position_stats") if is_corrected else None,
        {
            day: recorded_left_out(stats_records, day, history_days, config.stats)
            for day in inputs.days
        },
        cached_flooding_users(inputs, workspace) if declared.counter_keys(config) else (),
    )


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Return the days' `features`, their counts for `runs`, and an audit of the dimension joins."""
    on_target_days, ingested = on_days(inputs.days), inputs.records["ingest"]
    day_before = min(inputs.days) - timedelta(1)
    lookups = StageDimensions(config, inputs, workspace).from_day(day_before)
    log_columns = fields.logged_columns(config, lookups)
    events = fields.with_logged_text(inputs.table("events"), log_columns, inputs.source.columns)
    check_values(events.where(on_target_days), log_columns, config, config.log.origin)
    events, event_count = typed(events, log_columns, config), total_rows(ingested, inputs.days)
    matched_days = {*inputs.days, *ingested.keys() & {day_before}}
    dimensions = load_dimensions(
        events,
        lookups,
        config,
        workspace.scratch,
        (on_days(matched_days), total_rows(ingested, matched_days)),
        ("true", total_rows(ingested)),
    )
    matches = [count_matches(dimension, matched_days) for dimension in dimensions]
    past = history_inputs_of(config, inputs, workspace)
    return Output(
        {"features": build_features(events, dimensions, past, config, event_count)},
        {
            day: outcome(ingested[day].rows, [by_day[day] for by_day in matches])
            for day in inputs.days
        },
        audit=partial(dimension_faults, config, dimensions, matches, inputs.days),
    )


def load_dimensions(
    events: DataFrame,
    lookups: Sequence[Lookup],
    config: Config,
    scratch: str,
    target: tuple[str, int],
    window: tuple[str, int],
) -> list[DimensionRows]:
    """Load the dimension rows that the `target` days need.

    If a column feeds a counter or another join, load them for the whole `window`. Both `target` and
    `window` are a SQL condition on `events`, with the number of events that meet it.
    """
    keys = declared.key_columns(config)
    dimensions: list[DimensionRows] = []
    for lookup in (lookup for lookup in lookups if lookup.columns):
        needed = window if keys.intersection(lookup.columns) else target
        keyed_events = with_dimension_columns(events, dimensions, lookup.log_key)
        dimensions.append(load_dimension(lookup, config, scratch, keyed_events, *needed))
    return dimensions


def build_features(
    events: DataFrame,
    dimensions: Sequence[DimensionRows],
    past: fields.HistoryInputs,
    config: Config,
    row_count: int,
) -> DataFrame:
    """Return the events of the days in `past`, of which there are `row_count`, with all fields."""
    events, keys = (
        fields.with_time_fields(events, dimensions, config),
        declared.counter_keys(config),
    )
    # Rows stay narrow while they may be shuffled: the dimensions' other columns come last.
    rows = with_dimension_columns(
        events.where(on_days(past.left_out)), dimensions, set().union(*keys.values())
    )
    for key, table in fields.history_tables(events, dimensions, past, config):
        is_list = declared.RECENT_CLICKS in table.columns
        size_factor = 1 + config.fields.recent_clicks // 4 if is_list else len(keys)
        rows = rows.join(
            broadcast_if_small(table, row_count * size_factor), [*key, "event_date"], "left"
        )
    rows = fields.with_combined_fields(
        with_dimension_columns(rows, dimensions, declared.source_columns(config)), config
    )
    names = (field.name for field in declared.declared_fields(config))
    return rows.select(*dict.fromkeys([*event_columns(rows), *names]))


def outcome(event_count: int, dimensions: Sequence[Matches]) -> Row:
    """Return a day's counts for `runs`: its events, unmatched keys, and how full each column is."""
    return {
        "rows_in": event_count,
        "keys_unmatched": sum(matches.unmatched for matches in dimensions) if dimensions else None,
        "filled": {
            name: filled for matches in dimensions for name, filled in matches.filled.items()
        },
    }


STAGE = Stage(
    "features",
    version=3,
    writes=("features",),
    reads=reads,
    build=build,
    depends_on=depends_on,
    settings_name="the `fields` settings or a dimension",
    follows_events=True,
    may_retype=True,
)
