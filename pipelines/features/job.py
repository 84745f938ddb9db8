"""The features stage."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features import declared, history
from pipelines.features.dimensions import ROLE_ALIASES, join_dimension, open_dimensions
from pipelines.ledger import DROPPED, Outcome
from pipelines.names import EVENT_COLUMNS
from pipelines.sources.listing import list_files
from pipelines.sources.values import identifier, is_missing, items, number
from pipelines.stage import Job
from pipelines.tables import on_days

READERS = {"categorical": identifier, "numeric": number, "multi": items}


def reads(config: Config) -> dict[str, tuple[int, int]]:
    counted = max(config.fields.counter_windows) if declared.counter_keys(config) else 0
    recent = config.fields.recent_days if declared.has_recent_clicks(config) else 0
    examined = {"stats": (1 - counted, 0)} if counted and config.log.position else {}
    return {"ingest": (-max(counted, recent), 0), **examined}


def depends_on(config: Config) -> object:
    files = [list_files(d, f"dimensions.{i}") for i, d in enumerate(config.dimensions)]
    return config.fields, config.dimensions, files


def check_columns(spark: SparkSession, config: Config, log_columns: Collection[str]) -> None:
    if log_columns:
        open_dimensions(spark, config, log_columns)


def build(job: Job) -> dict[date, Outcome]:
    config, warehouse, where = job.config, job.warehouse, on_days(job.days)
    events = with_source_columns(job)
    check_numbers(events.where(where), config)
    events = with_own_context(events, config)

    rows = events.where(where)
    if declared.has_recent_clicks(config):
        recent = history.recent_clicks(
            events, config.fields.recent_clicks, config.fields.recent_days
        )
        rows = rows.join(recent.where(where), ["user_id", "event_date"], "left")
    examination = job.read("position_stats", "stats") if "stats" in job.inputs else None
    rated = history.with_expected_clicks(events, examination, config.stats)
    for name, key in declared.counter_keys(config).items():
        counts = history.counters(rated, name, key, sorted(set(config.fields.counter_windows)))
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
    """Events with each column that a field is made from, as text."""
    lookups = open_dimensions(job.warehouse.spark, job.config, job.index.columns)
    looked_up = {name for lookup in lookups for name in lookup.columns}
    wanted = declared.source_columns(job.config).union(*(lookup.log_key for lookup in lookups))
    events = job.read("events", "ingest")
    held = set(events.columns)

    def source(name: str) -> F.Column:
        if name in ROLE_ALIASES and name not in job.index.columns:
            return F.col(ROLE_ALIASES[name])
        return F.col(name) if name in held else F.lit(None).cast("string")

    logged = sorted(wanted - looked_up - set(EVENT_COLUMNS))
    events = events.select(*EVENT_COLUMNS, *(source(name).alias(name) for name in logged))
    for lookup in lookups:
        if lookup.columns:
            events = join_dimension(events, lookup)
    return events


def with_own_context(events: DataFrame, config: Config) -> DataFrame:
    """Add the fields that need nothing but the row."""
    kinds = dict.fromkeys(declared.source_columns(config) - set(declared.IDS), "categorical")
    kinds |= dict(declared.column_fields(config))
    clock = {"hour_of_day": F.hour("event_time"), "day_of_week": F.weekday("event_time") + 1}
    events = events.withColumns(
        {name: READERS[kind](F.col(name)) for name, kind in sorted(kinds.items())}
        | {name: clock[name].cast("string") for name in declared.time_fields(config)}
    )
    return events.withColumns(
        {
            name: F.to_json(F.array(*(F.col(part).cast("string") for part in key)))
            for name, key in declared.crosses(config).items()
        }
    )


def check_numbers(events: DataFrame, config: Config) -> None:
    """A value that is not a number counts as null, but never silently, and not many of them."""
    names = [field.name for field in declared.column_fields(config) if field.kind == "numeric"]
    if not names:
        return
    found = []
    for name in names:
        text = F.col(name)
        unreadable = F.when(number(text).isNull() & ~is_missing(text), text)
        found.append(F.struct(F.count(text), F.count(unreadable), F.min(unreadable)))
    for name, (given, bad, example) in zip(names, events.agg(*found).collect()[0], strict=True):
        problem = f"fields.numeric: {bad:,} values of {name}, such as {example!r:.80}, are not clearly numbers"
        if bad > config.log.max_rejected_share * given:
            raise DibError(f"{problem}; mend them, or make it categorical")
        if bad:
            say(f"{problem}, and count as missing")
