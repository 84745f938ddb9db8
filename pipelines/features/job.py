"""The features stage."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.features import declared, history
from pipelines.features.dimensions import ROLE_ALIASES, join_dimension, open_dimensions
from pipelines.features.kinds import check_numbers, typed
from pipelines.ledger import DROPPED, Outcome
from pipelines.names import EVENT_COLUMNS
from pipelines.sources.listing import list_files
from pipelines.stage import Job
from pipelines.tables import on_days


def reads(config: Config) -> dict[str, tuple[int, int]]:
    counted = max(config.fields.counter_windows) if declared.counter_keys(config) else 0
    recent = config.fields.recent_days if declared.has_recent_clicks(config) else 0
    is_corrected = counted and config.log.position and config.fields.position_corrected
    examined = {"stats": (1 - counted, 0)} if is_corrected else {}
    return {"ingest": (-max(counted, recent), 0), **examined}


def depends_on(config: Config) -> object:
    files = [list_files(d, f"dimensions.{i}") for i, d in enumerate(config.dimensions)]
    return config.fields, config.dimensions, files


def check_columns(spark: SparkSession, config: Config, log_columns: Collection[str]) -> None:
    if log_columns:
        open_dimensions(spark, config, log_columns)


def build(job: Job) -> dict[date, Outcome]:
    config, warehouse, where = job.config, job.warehouse, on_days(job.days)
    events = with_own_context(with_source_columns(job), config)

    rows = events.where(where)
    if declared.has_recent_clicks(config):
        recent = history.recent_clicks(
            events, config.fields.recent_clicks, config.fields.recent_days
        )
        rows = rows.join(recent.where(where), ["user_id", "event_date"], "left")
    examination = job.read("position_stats", "stats") if "stats" in job.inputs else None
    rated = history.with_expected_clicks(events, examination, config.stats)
    for name, key in declared.counter_keys(config).items():
        windows = sorted(set(config.fields.counter_windows))
        counts = history.counters(rated, name, key, windows, bool(config.log.clicks))
        rows = rows.join(counts.where(where), [*key, "event_date"], "left")

    names = [field.name for field in declared.declared_fields(config)]
    rows = rows.select(*dict.fromkeys([*EVENT_COLUMNS, *names]))
    if warehouse.retyped_columns("features", rows):
        # A field changed its kind. Other days are rebuilt from `events` when they are needed.
        job.ledger.mark("features", job.ledger.days("features"), DROPPED)
        warehouse.replace_all("features", rows)
    else:
        warehouse.replace("features", rows, where)
    counted = warehouse.count_by_day("features", job.days)
    return {day: Outcome(job.ledger.rows_out("ingest", [day]), n) for day, n in counted.items()}


def with_source_columns(job: Job) -> DataFrame:
    """Events with each column that a field is made from."""
    lookups = open_dimensions(job.warehouse.spark, job.config, job.index.columns)
    looked_up = {name for lookup in lookups for name in lookup.columns}
    wanted = declared.source_columns(job.config).union(*(lookup.log_key for lookup in lookups))
    events = job.read("events", "ingest")
    held = set(events.columns)

    def source(name: str) -> Column:
        if name in ROLE_ALIASES and name not in job.index.columns:
            return F.col(ROLE_ALIASES[name])
        return F.col(name) if name in held else F.lit(None).cast("string")

    logged = sorted(wanted - looked_up - set(EVENT_COLUMNS))
    events = events.select(*EVENT_COLUMNS, *(source(name).alias(name) for name in logged))
    check_numbers(events.where(on_days(job.days)), logged, job.config)
    events = typed(events, logged, job.config)
    for lookup in lookups:
        if lookup.columns:
            events = join_dimension(events, lookup, job.config)
    return events


def with_own_context(events: DataFrame, config: Config) -> DataFrame:
    """Add the fields that need nothing but the row."""
    clock = {"hour_of_day": F.hour("event_time"), "day_of_week": F.weekday("event_time") + 1}
    events = events.withColumns({n: clock[n].cast("string") for n in declared.time_fields(config)})
    return events.withColumns(
        {
            name: F.to_json(F.array(*(F.col(part).cast("string") for part in key)))
            for name, key in declared.crosses(config).items()
        }
    )
