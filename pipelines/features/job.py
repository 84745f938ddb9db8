"""The features stage."""

from collections.abc import Collection, Sequence
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.features import declared, history
from pipelines.features.dimensions import ROLE_ALIASES, Lookup, open_dimensions
from pipelines.features.joins import Versions, versions, with_columns
from pipelines.features.kinds import check_values, typed
from pipelines.ingest.floods import with_flood_marked
from pipelines.ledger import DROPPED, Outcome
from pipelines.names import EVENT_COLUMNS, event_columns
from pipelines.stage import Job, whole_claim
from pipelines.tables import broadcast_if_small, on_days

VERSION = 2  # raised when the same inputs give other features, so that they are rebuilt


def reads(config: Config) -> dict[str, tuple[int, int]]:
    counted = max(config.fields.counter_windows) if declared.counter_keys(config) else 0
    recent = config.fields.recent_days if declared.has_recent_clicks(config) else 0
    is_corrected = counted and config.log.position and config.fields.position_corrected
    examined = {"stats": (1 - counted, 0)} if is_corrected else {}
    return {"ingest": (-max(counted, recent), 0), **examined}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    return VERSION, config.fields, config.dimensions, dimensions


def build(job: Job) -> dict[date, Outcome]:
    warehouse, where = job.warehouse, on_days(job.days)
    names = [field.name for field in declared.declared_fields(job.config)]
    rows = featured(job, job.read("events", "ingest"), None, job.days, names)
    if warehouse.retyped_columns("features", rows):
        # A field changed its kind. Other days are rebuilt from `events` when they are needed.
        with warehouse.claims.hold(writes=[whole_claim("features")]):
            job.ledger.mark("features", job.ledger.days("features"), DROPPED)
            warehouse.replace_all("features", rows)
    else:
        warehouse.replace("features", rows, where)
    counted = warehouse.count_by_day("features", job.days)
    return {day: Outcome(job.ledger.rows_out("ingest", [day]), n) for day, n in counted.items()}


def featured(
    job: Job,
    events: DataFrame,
    probes: DataFrame | None,
    days: Collection[date],
    names: Sequence[str],
) -> DataFrame:
    """The event columns and the fields in `names`, for `days`. `probes` are made-up events."""
    config, where = job.config, on_days(days)
    if probes:
        events = events.unionByName(probes)
    if not set(names) - set(declared.IDS):
        return events.where(where).select(*event_columns(events))

    windows = sorted(set(config.fields.counter_windows))
    keys = declared.counter_keys(config)
    keys = {n: key for n, key in keys.items() if declared.counter_names(n, windows[0])[0] in names}
    counted = {column for key in keys.values() for column in key}
    lookups = open_dimensions(job.warehouse.spark, config, job.index.columns)
    events = with_logged_columns(job, events, lookups, () if probes else days)
    most = probes.count() if probes else job.ledger.rows_out("ingest", days)
    tables = dimension_rows(job, events, lookups, where, most, counted)
    events = with_time_fields(events, tables, config)

    # Rows stay narrow while they may be shuffled: the dimensions' other columns come last.
    rows = with_columns(events.where(where), tables, counted)
    if declared.has_recent_clicks(config) and declared.RECENT_CLICKS in names:
        length = config.fields.recent_clicks
        recent = history.recent_clicks(events, length, config.fields.recent_days).where(where)
        recent = broadcast_if_small(recent, most * (1 + length // 4))
        rows = rows.join(recent, ["user_id", "event_date"], "left")
    is_corrected = "stats" in reads(config) and job.inputs["stats"]  # a log's first day has none
    examination = job.read("position_stats", "stats") if is_corrected else None
    if keys:
        marked = with_flood_marked(events, job.read("events", "ingest"))
        rated = history.with_expected_clicks(marked, examination, config)
    for name, key in keys.items():
        keyed = with_columns(rated, tables, key)
        counts = history.counters(keyed, name, key, config).where(where)
        rows = rows.join(broadcast_if_small(counts, most * len(keys)), [*key, "event_date"], "left")
    rows = with_crosses(with_columns(rows, tables, declared.source_columns(config)), config)
    return rows.select(*dict.fromkeys([*event_columns(rows), *names]))


def with_logged_columns(
    job: Job, events: DataFrame, lookups: Sequence[Lookup], checked: Collection[date]
) -> DataFrame:
    """Events with the log's own part of what fields are made from. Its values are `checked` on
    those days."""
    config, held = job.config, set(events.columns)
    looked_up = {name for lookup in lookups for name in lookup.columns}
    wanted = declared.source_columns(config).union(*(lookup.log_key for lookup in lookups))

    def source(name: str) -> Column:
        if name in ROLE_ALIASES and name not in job.index.columns:
            return F.col(ROLE_ALIASES[name])
        return F.col(name) if name in held else F.lit(None).cast("string")

    logged = sorted(wanted - looked_up - set(EVENT_COLUMNS))
    events = events.select(*event_columns(events), *(source(n).alias(n) for n in logged))
    if checked:
        check_values(events.where(on_days(checked)), logged, config, config.log.path)
    return typed(events, logged, config)


def dimension_rows(
    job: Job,
    events: DataFrame,
    lookups: Sequence[Lookup],
    where: str,
    most: int,
    counted: Collection[str],
) -> list[Versions]:
    """For the `most` events `where` that holds, and for all if a column is `counted` or a key."""
    for_all = {*counted, *(name for lookup in lookups for name in lookup.log_key)}
    earlier = job.ledger.rows_out("ingest", job.inputs["ingest"])
    tables: list[Versions] = []
    for lookup in (lookup for lookup in lookups if lookup.columns):
        asking = ("true", most + earlier) if for_all.intersection(lookup.columns) else (where, most)
        keyed = with_columns(events, tables, lookup.log_key)
        tables.append(versions(lookup, keyed, *asking, job.config, job.scratch))
    return tables


def with_time_fields(events: DataFrame, tables: Sequence[Versions], config: Config) -> DataFrame:
    """One replaces a logged column of its name, so what that is a key for is looked up first."""
    names = declared.time_fields(config)
    keyed = (table.lookup for table in tables if set(names).intersection(table.lookup.log_key))
    events = with_columns(events, tables, [name for lookup in keyed for name in lookup.columns])
    clock = {"hour_of_day": F.hour("event_time"), "day_of_week": F.weekday("event_time") + 1}
    return events.withColumns({name: clock[name].cast("string") for name in names})


def with_crosses(events: DataFrame, config: Config) -> DataFrame:
    return events.withColumns(
        {
            name: F.to_json(F.array(*(F.col(part).cast("string") for part in key)))
            for name, key in declared.crosses(config).items()
        }
    )
