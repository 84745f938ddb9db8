"""Load the dimension rows that the events need, and join them as of each event's day."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import broadcast_if_small, materialize
from pipelines.io.sources.table import FILE, MALFORMED
from pipelines.io.sources.values import TOO_LONG, as_text, first_overlong_column
from pipelines.runtime.errors import DibError
from pipelines.stages.features.dimensions import Lookup
from pipelines.stages.features.values import check_values, typed, unreadable
from pipelines.stages.ingest.parsing import content_hash


@dataclass(frozen=True)
class DimensionRows:
    """The loaded rows of a dimension, with their values parsed.

    `rows` has one row for each key. In a dated dimension it has one for each key and span of days,
    from `_from` (included) to `_until` (excluded).
    """

    lookup: Lookup
    rows: DataFrame
    size: int  # the number of rows, where a row with long values counts as several
    # This counts the events, as `_events`, for each `event_date` and `log_key`. It is None if all
    # of the dimension's rows were loaded.
    requests: DataFrame | None


def with_lookup_keys(names: Collection[str], lookups: Sequence[Lookup]) -> set[str]:
    """Return the columns `names`, plus every key column that is needed to look them up."""
    needed = set(names)
    for lookup in reversed(lookups):
        if needed.intersection(lookup.columns):
            needed.update(lookup.log_key)
    return needed


def with_dimension_columns(
    events: DataFrame, tables: Sequence[DimensionRows], names: Collection[str]
) -> DataFrame:
    """Join onto `events` those of the columns `names` that they lack and a dimension has."""
    missing = with_lookup_keys(set(names) - set(events.columns), [table.lookup for table in tables])
    missing -= set(events.columns)
    # Joining a large table shuffles the events, so it goes first, while they are still narrow. The
    # config's order is kept if one dimension's key comes from another.
    is_chained = any(missing.intersection(table.lookup.log_key) for table in tables)
    for table in (
        tables if is_chained else sorted(tables, key=lambda t: -t.size * len(t.rows.columns))
    ):
        lookup = table.lookup
        if columns := sorted(missing.intersection(lookup.columns)):
            working = [name for name in table.rows.columns if name[0] == "_"]
            rows = broadcast_if_small(table.rows.select(*working, *columns), table.size)
            events = events.join(rows, join_conditions(events, lookup), "left").drop(*working)
    return events


def key_of(events: DataFrame, lookup: Lookup) -> list[Column]:
    """Return the events' columns that hold the dimension's key, as text."""
    return [as_text(F.col(name), events.schema[name].dataType) for name in lookup.log_key]


def same_key(events: DataFrame, lookup: Lookup) -> list[Column]:
    """Return the join conditions under which an event and a dimension's row have the same key."""
    return [a == F.col(b) for a, b in zip(key_of(events, lookup), lookup.key, strict=True)]


def join_conditions(events: DataFrame, lookup: Lookup) -> list[Column]:
    """Return the join conditions for the row that has an event's key and holds on its day."""
    day = F.col("event_date")
    in_force = [day >= F.col("_from"), day < F.col("_until")] if lookup.is_dated else []
    return [*same_key(events, lookup), *in_force]


def key_requests(events: DataFrame, lookup: Lookup) -> DataFrame:
    """Count the events, as `_events`, for each day and each value of the dimension's key."""
    keys = events.groupBy(*dict.fromkeys(["event_date", *lookup.log_key]))
    return keys.agg(F.count("*").alias("_events"))


def load_dimension(
    lookup: Lookup,
    config: Config,
    scratch: str,
    events: DataFrame | None = None,
    where: str = "true",
    event_count: int = 0,
) -> DimensionRows:
    """Check the dimension, and load the rows that the `events` matching `where` need, or all rows.

    `event_count` is an upper bound on the number of those events.
    """
    has_repeats, requests = check_dimension_rows(lookup), None
    all_rows = lookup.frame.dropna(subset=lookup.key)
    rows = all_rows = all_rows.select(*lookup.key, "_from", "_at", *lookup.columns)
    if events is not None:
        requests = materialize(key_requests(events.where(where), lookup), scratch)
        used_keys = requests.select(F.xxhash64(*key_of(requests, lookup)).alias("_used")).distinct()
        is_used = F.xxhash64(*lookup.key) == F.col("_used")
        rows = all_rows.join(broadcast_if_small(used_keys, event_count), is_used, "left_semi")
    rows, text_columns = materialize(rows, scratch), [*lookup.key, *lookup.columns]
    count, *lengths = rows.agg(
        F.count("*"), *map(F.sum, map(F.octet_length, text_columns))
    ).collect()[0]
    size = count + sum(filter(None, lengths)) // 16 // (2 + len(text_columns))
    if not count and events is not None:
        require_a_match(events, all_rows, lookup)
    if unreadable(rows, lookup.columns, config):
        check_values(all_rows, lookup.columns, config, lookup.settings.origin)

    if has_repeats:
        rows = rows.dropDuplicates([*lookup.key, "_at"])
    rows = typed(rows, lookup.columns, config)
    if not lookup.is_dated:
        return DimensionRows(lookup, rows.drop("_from", "_at"), size, requests)
    until = F.lead("_from", 1, "9999-01-01").over(Window.partitionBy(*lookup.key).orderBy("_at"))
    return DimensionRows(lookup, rows.withColumn("_until", until).drop("_at"), size, requests)


def check_dimension_rows(lookup: Lookup) -> bool:
    """Check the dimension's rows, and return whether it may have repeated rows, which are harmless.

    Refuse a malformed row, too long a value, an unreadable date, and two rows that have the same
    key and time but different values.
    """
    frame, key_and_time = lookup.frame, [*lookup.key, "_at"]
    frame = frame.withColumn("_long", first_overlong_column([*lookup.key, *lookup.columns]))
    is_bad = F.coalesce(MALFORMED, "_long").isNotNull() | F.col("_from").isNull()
    is_repeated = F.count("*") > 1
    if (
        frame.groupBy(*key_and_time)
        .agg((F.bool_or(is_bad) | is_repeated).alias("odd"))
        .where("odd")
        .isEmpty()
    ):
        return False
    for row in frame.where(is_bad).take(1):
        if row[MALFORMED]:
            raise DibError(f"{row[FILE]} has a malformed row: {row[MALFORMED][:200]}")
        if row["_long"]:
            raise DibError(f"{row[FILE]}: {row['_long']} {TOO_LONG}")
        raise DibError(f"{row[FILE]}: {row['_date']!r} is not a year-first date; set time_format")
    content = content_hash(lookup.columns)
    keys = frame.dropna(subset=lookup.key).groupBy(*key_and_time)
    for row in keys.agg((F.min(content) < F.max(content)).alias("_odd")).where("_odd").take(1):
        key = ", ".join(f"{n} {v}" for n, v in zip(lookup.settings.key, row, strict=False))
        fix = "; keep one" + ", or if they are versions, set snapshot_date or valid_from" * (
            not lookup.is_dated
        )
        raise DibError(f"{lookup.settings.origin} has rows that disagree for {key}{fix}")
    return True


def require_a_match(events: DataFrame, rows: DataFrame, lookup: Lookup) -> None:
    """Refuse a dimension whose `rows` match no event, and show a key from each side."""
    matched = events.join(rows.select(lookup.key), same_key(events, lookup), "left_semi")
    if matched.isEmpty() and not events.isEmpty():
        log_key, row_key = events.select(lookup.log_key).first(), rows.select(lookup.key).first()
        raise DibError(
            f"{lookup.settings.origin} matches no event: "
            f"the log has keys like {list(log_key or [])}"
            f", and its {', '.join(lookup.settings.key)} has {list(row_key or [])}; "
            "check key and log_key"
        )
