"""The fields that the pipeline looks up or counts, in a table for each key, as of a day.

They come from the code that builds `features`, given a made-up event for each value of a key.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.features import declared
from pipelines.features.dimensions import ROLE_ALIASES, Lookup, open_dimensions
from pipelines.features.job import featured
from pipelines.features.joins import with_keys
from pipelines.scratch import staged
from pipelines.sources.reading import union
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.context import as_served

SUFFIX = "_features"
ID_KEYS = [(name,) for name in declared.IDS]
Key = tuple[str, ...]


class Keys:
    """What each computed column depends on."""

    def __init__(self, config: Config, lookups: Sequence[Lookup], logged: Collection[str]) -> None:
        self.aliases = {name: role for name, role in ROLE_ALIASES.items() if name not in logged}
        used = with_keys(declared.source_columns(config), lookups)
        self.looked_up = {n: each.log_key for each in lookups for n in each.columns if n in used}
        self.counted = {name: key for name, (key, _) in declared.counters(config).items()}
        if declared.has_recent_clicks(config):
            self.counted[declared.RECENT_CLICKS] = ["user_id"]

    def plain(self, key: Sequence[str]) -> Key:
        return tuple(self.aliases.get(name, name) for name in key)

    def roots(self, key: Sequence[str]) -> Key:
        """The log's columns that decide it."""
        parts = (self.roots(self.looked_up[n]) if n in self.looked_up else [n] for n in key)
        return tuple(dict.fromkeys(self.plain([name for part in parts for name in part])))

    def tables(self) -> dict[Key, list[str]]:
        """What follows from the user alone, or the item alone, is kept under that."""
        found: dict[Key, list[str]] = defaultdict(list, {("item_id",): []})
        for name, key in (self.looked_up | self.counted).items():
            roots = self.roots(key)
            found[roots if roots in ID_KEYS else self.plain(key)].append(name)
        return found


def table_name(key: Key) -> str:
    return declared.joined_name(key) + SUFFIX


def publish_features(job: Job) -> dict[str, Key]:
    """Replaces the day in each table, and returns their keys."""
    warehouse, config, day = job.warehouse, job.config, job.day
    lookups = open_dimensions(warehouse.spark, config, job.index.columns)
    keys, events = Keys(config, lookups, job.index.columns), job.read("events", "ingest")
    tables = keys.tables()
    made_up = [probes(job, events, lookups, keys, key) for key in tables]
    names = [name for key, own in tables.items() for name in (*key, *own)]
    asked = staged(union([events.limit(0), *made_up]), job.scratch)
    rows = staged(featured(job, events, asked, [day], names), job.scratch)
    for key, own in tables.items():
        name = table_name(key)
        table = rows.where(F.col("event_id") == name).select("event_date", *key, *own)
        table = table.dropna(subset=list(key))
        if key not in ID_KEYS:  # several spellings, or several items, may give one key
            table = table.distinct()
        if key == ("item_id",):
            table = as_served(table, job.read("item_stats", "stats")).drop("_forecast")
        if warehouse.retyped_columns(name, table):
            warehouse.replace_all(name, table)
        else:
            warehouse.replace(name, table, on_days([day]))
    return {table_name(key): key for key in tables}


def probes(
    job: Job, events: DataFrame, lookups: Sequence[Lookup], keys: Keys, key: Key
) -> DataFrame:
    """One for each value that the events or a dimension have. As uniform rows, none is counted."""
    roots, clocked = keys.roots(key), declared.time_fields(job.config)
    hour: Column = F.hour("event_time") if "hour_of_day" in {*roots} & {*clocked} else F.lit(0)
    logged = [name for name in roots if name in events.columns]
    values = [events.select(*logged, hour.alias("_hour"))]
    for lookup in lookups:
        if lookup.columns and keys.plain(lookup.log_key) == roots:
            values.append(
                lookup.frame.select(lookup.key).toDF(*roots).withColumn("_hour", F.lit(0))
            )
    day, zero = F.lit(job.day), F.lit(0)
    return (
        union(values)
        .distinct()
        .withColumns(
            {
                "event_date": day,
                "event_time": F.make_timestamp(
                    F.year(day), F.month(day), F.day(day), F.col("_hour"), zero, zero
                ),
                "event_id": F.lit(table_name(key)),
                "label": zero,
                "uniform": F.lit(True),
            }
        )
        .drop("_hour")
    )
