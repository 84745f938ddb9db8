"""What each field describes: the user or the occasion, the item, or both.

A sampled or recommended item brings its own fields along, so they must be told from the rest.
"""

from collections.abc import Collection, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import ITEM, ITEM_ID, OTHER, PAIR, USER_ID
from dib_serving.encoder import Field
from pipelines.config import Config
from pipelines.features import declared
from pipelines.features.dimensions import ROLE_ALIASES, Lookup

STEADY_SHARE = 0.95


def field_sides(events: DataFrame, config: Config, lookups: Sequence[Lookup]) -> dict[Field, str]:
    """The log's own columns are judged by `events`; all else follows from keys."""
    keys = {name: lookup.log_key for lookup in lookups for name in lookup.columns}
    keys |= declared.crosses(config)
    keys |= {name: key for name, (key, _) in declared.counters(config).items()}

    logged = declared.source_columns(config).union(*keys.values()) - {*keys, *declared.IDS}
    of_item = {"item_id", *steady_for_an_item(events, sorted(logged.intersection(events.columns)))}

    def side(name: str) -> str:
        if name in of_item or ROLE_ALIASES.get(name) == "item_id":
            return ITEM
        parts = set(map(side, keys.get(name, ()))) or {OTHER}
        return parts.pop() if len(parts) == 1 else PAIR

    ids = {"user_id": USER_ID, "item_id": ITEM_ID}
    unread = declared.unread_counters(config)
    fields = (field for field in declared.declared_fields(config) if field.name not in unread)
    return {field: ids.get(field.name) or side(field.name) for field in fields}


def steady_for_an_item(rows: DataFrame, names: Collection[str]) -> list[str]:
    """The columns that vary within a day, but nearly never among one item's rows of a day."""
    if not names:
        return []
    ends = (
        end(F.when(F.col(name).isNotNull(), F.xxhash64(name))).alias(f"_{end.__name__}{n}")
        for n, name in enumerate(names)
        for end in (F.min, F.max)
    )
    items = rows.groupBy("event_date", "item_id").agg((F.count("*") - 1).alias("_repeats"), *ends)
    tests = []
    for n in range(len(names)):
        least, most = F.col(f"_min{n}"), F.col(f"_max{n}")
        steady = F.sum(F.when(least.eqNullSafe(most), F.col("_repeats")))
        tests.append(F.when(F.min(least) < F.max(most), steady))
    days = items.groupBy("event_date").agg(F.sum("_repeats"), *tests).drop("event_date")
    repeats, *steadies = (sum(filter(None, column)) for column in zip(*days.collect(), strict=True))
    return [name for name, n in zip(names, steadies, strict=True) if n > STEADY_SHARE * repeats]
