"""Which table holds each field that is looked up or counted, and how rows get those fields."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import and_

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.stages.features import declared
from pipelines.stages.features.dimensions import ROLE_ALIASES, Lookup
from pipelines.stages.features.fields import with_combined_fields, with_time_fields
from pipelines.stages.features.joins import with_lookup_keys

SUFFIX = "_features"
Key = tuple[str, ...]
ID_KEYS: list[Key] = [(name,) for name in declared.IDS]


def table_name(key: Key) -> str:
    return declared.joined_name(key) + SUFFIX


class KeyTables:
    """A field that follows from the user alone, or the item alone, is in that one's table. Any
    other is in the table of its own key."""

    def __init__(
        self, config: Config, lookups: Sequence[Lookup], log_columns: Collection[str]
    ) -> None:
        self.config, self.lookups, self.log_columns = config, lookups, log_columns
        self.aliases = {
            name: role for name, role in ROLE_ALIASES.items() if name not in log_columns
        }
        used = with_lookup_keys(declared.source_columns(config), lookups)
        # The key of each column, in the order in which the columns can be computed.
        self.looked_up = {n: each.log_key for each in lookups for n in each.columns if n in used}
        self.counted = {name: key for name, (key, _) in declared.counters(config).items()}
        if declared.has_recent_clicks(config):
            self.counted[declared.RECENT_CLICKS] = ["user_id"]
        self.columns: dict[Key, list[str]] = defaultdict(list, {("item_id",): []})  # by table
        for name, key in (self.looked_up | self.counted).items():
            roots = self.roots(key)
            self.columns[roots if roots in ID_KEYS else self.unaliased(key)].append(name)

    def unaliased(self, key: Sequence[str]) -> Key:
        return tuple(self.aliases.get(name, name) for name in key)

    def roots(self, key: Sequence[str]) -> Key:
        """Return the log's columns that decide the key's value."""
        parts = (self.roots(self.looked_up[n]) if n in self.looked_up else [n] for n in key)
        return tuple(dict.fromkeys(self.unaliased([name for part in parts for name in part])))

    def with_fields(
        self, rows: DataFrame, names: Collection[str], table: Callable[[str], DataFrame]
    ) -> DataFrame:
        """Add the fields `names` to rows that have the log's columns, as serving does.

        `table` gives each of these tables by name, for the day of the rows.
        """
        combined = declared.crosses(self.config) | declared.matches(self.config)
        parts = (self.counted.get(name) or combined.get(name, ()) for name in names)
        needed = with_lookup_keys(set(names).union(*parts), self.lookups)

        def joined(rows: DataFrame, key: Key, among: Collection[str]) -> DataFrame:
            wanted = [n for n in self.columns[key] if n in needed and n in among]
            if not (wanted := [name for name in wanted if name not in rows.columns]):
                return rows
            return rows.join(table(table_name(key)).select(*key, *wanted), list(key), "left")

        for key in filter(ID_KEYS.__contains__, self.columns):
            rows = joined(rows, key, needed)
        for lookup in self.lookups:
            if (key := self.unaliased(lookup.log_key)) in self.columns:
                rows = joined(rows, key, lookup.columns)
        rows = with_time_fields(rows, [], self.config)
        for key in self.columns:
            rows = joined(rows, key, needed)
        return with_combined_fields(self.with_starting_values(rows), self.config)

    def with_starting_values(self, rows: DataFrame) -> DataFrame:
        """Fill in the counters and recent clicks of keys that have no history."""
        starts = {name: F.lit(start) for name, (_, start) in declared.counters(self.config).items()}
        filled = {}
        for name in self.counted.keys() & rows.columns:
            has_key = reduce(and_, map(F.isnotnull, self.unaliased(self.counted[name])))
            start = starts.get(name, F.array().cast("array<string>"))
            filled[name] = F.coalesce(name, F.when(has_key, start))
        return rows.withColumns(filled)
