"""The features stage."""

from collections.abc import Collection, Sequence
from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.audit.dimensions import Matches, audit_dimensions, count_matches
from pipelines.audit.left_out import in_agreement, recorded_left_out
from pipelines.config import Config
from pipelines.features import declared, history
from pipelines.features.dimensions import ROLE_ALIASES, Lookup, open_dimensions
from pipelines.features.joins import Versions, versions, with_columns
from pipelines.features.kinds import check_values, typed
from pipelines.ingest.floods import with_flood_marked
from pipelines.ledger import DROPPED, Outcome
from pipelines.names import EVENT_COLUMNS, event_columns
from pipelines.sources.reading import union
from pipelines.stage import Job, whole_claim
from pipelines.stats.items import lookback
from pipelines.tables import broadcast_if_small, on_days

VERSION = 3  # raised when the same inputs give other features, so that they are rebuilt


def history_days(config: Config) -> int:
    """Return how many days back the counters and the recent clicks look."""
    counted = max(config.fields.counter_windows) if declared.counter_keys(config) else 0
    return max(counted, config.fields.recent_days if declared.has_recent_clicks(config) else 0)


def reads_examination(config: Config) -> bool:
    has_counters = declared.counter_keys(config)
    return bool(has_counters and config.log.position and config.fields.position_corrected)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    """The statistics say which earlier days are left out, and how each day's rows were examined."""
    if not (back := history_days(config)):
        return {"ingest": (0, 0)}
    first = min(lookback(config.stats) - back, 0)
    if reads_examination(config):
        first = min(first, 1 - max(config.fields.counter_windows))
    return {"ingest": (-back, 0), "stats": (first, 0)}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    return VERSION, config.fields.model_dump(exclude={"entity"}), config.dimensions, dimensions


def build(job: Job) -> dict[date, Outcome]:
    warehouse, where = job.warehouse, on_days(job.days)
    names = [field.name for field in declared.declared_fields(job.config)]
    rows, tables = features_and_dimensions(job, job.read("events", "ingest"), None, job.days, names)
    matches = [count_matches(table, job.days) for table in tables]
    if job.config.audit.enabled:
        audit_dimensions(job, tables, matches)
    if warehouse.retyped_columns("features", rows):
        # A field changed its kind. Other days are rebuilt from `events` when they are needed.
        with warehouse.claims.hold(writes=[whole_claim("features")]):
            job.ledger.mark("features", job.ledger.days("features"), DROPPED)
            warehouse.replace_all("features", rows)
    else:
        warehouse.replace("features", rows, where)
    return {
        day: outcome(job.ledger.rows_out("ingest", [day]), count, [own[day] for own in matches])
        for day, count in warehouse.count_by_day("features", job.days).items()
    }


def outcome(events: int, rows: int, dimensions: Sequence[Matches]) -> Outcome:
    unmatched = sum(matches.unmatched for matches in dimensions) if dimensions else None
    filled = {name: held for matches in dimensions for name, held in matches.filled.items()}
    return Outcome(events, rows, keys_unmatched=unmatched, filled=filled)


def featured(
    job: Job, events: DataFrame, probes: DataFrame, days: Collection[date], names: Sequence[str]
) -> DataFrame:
    """The event columns and the fields in `names`, for `days`. `probes` are made-up events."""
    return features_and_dimensions(job, events, probes, days, names)[0]


def features_and_dimensions(
    job: Job,
    events: DataFrame,
    probes: DataFrame | None,
    days: Collection[date],
    names: Sequence[str],
) -> tuple[DataFrame, list[Versions]]:
    """Return the rows that `featured` describes, and the dimensions' rows that went into them."""
    config, where = job.config, on_days(days)
    if probes:
        events = events.unionByName(probes)
    if not set(names) - set(declared.IDS):
        return events.where(where).select(*event_columns(events)), []

    windows = sorted(set(config.fields.counter_windows))
    keys = declared.counter_keys(config)
    keys = {n: key for n, key in keys.items() if declared.counter_names(n, windows[0])[0] in names}
    counted = {column for key in keys.values() for column in key}
    lookups = open_dimensions(job.warehouse.spark, config, job.index.columns)
    events = with_logged_columns(job, events, lookups, () if probes else days)
    most = probes.count() if probes else job.ledger.rows_out("ingest", days)
    tables = dimension_rows(job, events, lookups, where, most, counted)
    events = with_time_fields(events, tables, config)

    back = history_days(config)
    groups = in_agreement({day: recorded_left_out(job, day, back) for day in days}, back)
    left_out = [(on_days(own), F.expr(on_days(skipped))) for own, skipped in groups]

    # Rows stay narrow while they may be shuffled: the dimensions' other columns come last.
    rows = with_columns(events.where(where), tables, counted)
    if declared.has_recent_clicks(config) and declared.RECENT_CLICKS in names:
        length, recent_days = config.fields.recent_clicks, config.fields.recent_days
        recent = union(
            [
                history.recent_clicks(events, length, recent_days, is_left_out).where(own)
                for own, is_left_out in left_out
            ]
        )
        recent = broadcast_if_small(recent, most * (1 + length // 4))
        rows = rows.join(recent, ["user_id", "event_date"], "left")
    is_corrected = reads_examination(config) and job.inputs["stats"]  # a log's first day has none
    examination = job.read("position_stats", "stats") if is_corrected else None
    if keys:
        marked = with_flood_marked(events, job.read("events", "ingest"))
        rated = history.with_expected_clicks(marked, examination, config)
    for name, key in keys.items():
        keyed = with_columns(rated, tables, key)
        counts = union(
            [
                history.counters(keyed, name, key, config, is_left_out).where(own)
                for own, is_left_out in left_out
            ]
        )
        rows = rows.join(broadcast_if_small(counts, most * len(keys)), [*key, "event_date"], "left")
    rows = with_crosses(with_columns(rows, tables, declared.source_columns(config)), config)
    return rows.select(*dict.fromkeys([*event_columns(rows), *names])), tables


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
