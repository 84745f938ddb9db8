"""Work out each field's entity: whether it describes the user or context, the item, or both.

A sampled or recommended item brings its own fields along, so those must be told from the rest.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import ITEM, ITEM_ID, OTHER, PAIR, USER_ID
from dib_serving.encoder import Field
from pipelines.config import Config
from pipelines.io.names import REQUEST, optional
from pipelines.stages.features import declared
from pipelines.stages.features.dimensions import ROLE_ALIASES, Lookup

ENTITIES = {"item": ITEM, "pair": PAIR, "user": OTHER, "context": OTHER}  # by `fields.entity`
SAMPLE_ROWS, SAMPLE_VALUES = 50_000, 4_000_000  # rough limits on the driver's sample
# An item's column changes within one item less than this many times as often as between items.
MAX_ITEM_CHANGE_RATIO = 0.4
# A pair's column differs between more than this share of the neighbouring rows of a slate.
VARIES_IN_SLATES = 0.2


def field_entities(
    events: DataFrame, count: int, config: Config, lookups: Sequence[Lookup]
) -> dict[Field, str]:
    """Return the entity of each field that the model may read.

    A column of the log has the entity that `fields.entity` declares, or else one that is guessed
    from `events`, which has `count` rows. A dimension's column, a cross or a counter takes the
    entity of its keys, and describes the pair if those differ.
    """
    keys = {name: lookup.log_key for lookup in lookups for name in lookup.columns}
    keys |= declared.crosses(config) | declared.matches(config)
    keys |= {name: key for name, (key, _) in declared.counters(config).items()}

    column_entities = {
        name: ENTITIES[entity] for name, entity in declared.declared_entities(config).items()
    }
    column_entities |= {"item_id": ITEM, "user_id": OTHER}
    undeclared = declared.source_columns(config).union(*keys.values()) - {*keys, *column_entities}
    if names := sorted(undeclared.intersection(events.columns)):
        column_entities |= guessed_entities(sample_events(events, count, names), names)

    def entity(name: str) -> str:
        if ROLE_ALIASES.get(name) == "item_id":
            return ITEM
        if name in column_entities:
            return column_entities[name]
        key_entities = set(map(entity, keys.get(name, ()))) or {OTHER}
        return key_entities.pop() if len(key_entities) == 1 else PAIR

    ids = {"user_id": USER_ID, "item_id": ITEM_ID}
    unread = declared.unread_counters(config)
    fields = (field for field in declared.declared_fields(config) if field.name not in unread)
    return {field: ids.get(field.name) or entity(field.name) for field in fields}


def sample_events(events: DataFrame, count: int, names: Sequence[str]) -> pd.DataFrame:
    """Return a sample of the `count` events, in order of time, to guess entities from.

    It has `_day`, and the hashes of `_item`, `_user`, `_slate` and the columns `names`. Nulls stay
    null.
    """
    request, time = optional(events, REQUEST), F.col("event_time")
    # Where times are whole days, one user's rows of the same time are not a slate.
    is_timed = F.col("user_id").isNotNull() & (time != F.date_trunc("day", time))
    slate = F.coalesce(request, F.when(is_timed, F.concat_ws(" ", "user_id", F.unix_micros(time))))
    hashed = {"_item": F.col("item_id"), "_user": F.col("user_id"), "_slate": slate}
    hashed |= {name: F.col(name) for name in names}
    share = min(SAMPLE_ROWS, SAMPLE_VALUES // len(hashed)) / count
    # A slate is drawn whole. A user's rows are drawn by the hour, so no one user fills the sample.
    sampling_hash = F.xxhash64(F.coalesce(request, "user_id", "event_id"), F.hour(time))
    rows = events.where(F.pmod(sampling_hash, F.lit(2**30)) < share * 2**30).select(
        F.unix_date("event_date").alias("_day"),
        F.unix_micros(time).alias("_time"),
        F.xxhash64("event_id").alias("_id"),
        *(F.when(v.isNotNull(), F.xxhash64(v).cast("double")).alias(n) for n, v in hashed.items()),
    )
    return rows.toArrow().to_pandas().sort_values(["_day", "_time", "_id"])


def guessed_entities(sample: pd.DataFrame, names: Sequence[str]) -> dict[str, str]:
    """Tell what each column describes from how often its value changes from one row to the next.

    An item's column changes far less along one item's rows than from one item to another, whether
    those follow each other in time or for one user. So a price may change during the day, and what
    changes with the hour or follows the user is not taken for the item's. A column that is not the
    item's, yet differs within a slate, is the pair's.
    """
    pairs = {key: adjacent_rows(sample, key) for key in ("_item", "_day", "_user", "_slate")}

    def entity(values: np.ndarray) -> str:
        rates = {key: change_rate(values[a], values[b]) for key, (a, b) in pairs.items()}
        if rates["_item"] < MAX_ITEM_CHANGE_RATIO * np.fmin(rates["_day"], rates["_user"]):
            return ITEM
        return PAIR if rates["_slate"] > VARIES_IN_SLATES else OTHER

    entities = {name: entity(sample[name].to_numpy(float)) for name in names}
    # A badge has one value or none, so it tells items apart only if null counts as a value.
    badges = [name for name in names if entity(sample[name].fillna(0).to_numpy(float)) == ITEM]
    return entities | dict.fromkeys(badges, ITEM)


def adjacent_rows(sample: pd.DataFrame, key: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes of each two consecutive rows that have the same day and the same `key`.

    Unless the key is the item, the two rows must be of different items.
    """
    day, group, item = (sample[name].to_numpy(float) for name in ("_day", key, "_item"))
    order = np.lexsort((group, day))
    first, second = order[:-1], order[1:]
    is_pair = (day[first] == day[second]) & (group[first] == group[second])
    if key != "_item":
        is_pair &= item[first] != item[second]
    return first[is_pair], second[is_pair]


def change_rate(first: np.ndarray, second: np.ndarray) -> float:
    """Return the share of places where the arrays differ, ignoring nulls. NaN if none is left."""
    is_known = ~np.isnan(first + second)
    return float((first != second)[is_known].mean()) if is_known.any() else np.nan
