"""The fields that a config declares, by their column names in `features`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import combinations

from dib_serving.encoder import Field
from dib_serving.kinds import KINDS
from pipelines.config import Config
from pipelines.io.names import mentioned_columns, slug, stored
from pipelines.runtime import sql
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.outcomes.settings import log_owner

MAX_FIELDS = 1000
RECENT_CLICKS = "recent_clicks"
CLICKED_ITEMS = Field(RECENT_CLICKS, "multi")
IDS = ("user_id", "item_id")
ID_KIND = "categorical"  # the kind of ids, and also of keys, crosses and time fields


def resolve(config: Config, name: str) -> str:
    """Return the column of `features` that a name in the config means.

    `user` and `item`, and the log's own names for those roles, mean `user_id` and `item_id`.
    """
    for role, source in (("user", config.log.user), ("item", config.log.item)):
        if source and slug(name) in (role, slug(source)):
            return f"{role}_id"
    return stored(name)


def joined_name(columns: Sequence[str]) -> str:
    """Return the name of a cross or a counter's key, such as `user_x_device`."""
    return "_x_".join(name.removesuffix("_id") if name in IDS else name for name in columns)


def column_fields(config: Config) -> list[Field]:
    """Return the fields that are columns of the log or of a dimension, except user and item."""
    fields = (
        Field(resolve(config, n), kind) for kind in KINDS for n in getattr(config.fields, kind)
    )
    return list(dict.fromkeys(field for field in fields if field.name not in IDS))


def crosses(config: Config) -> dict[str, list[str]]:
    """Return the columns that each cross combines, by the cross's name."""
    keys = ([resolve(config, name) for name in cross] for cross in config.fields.crosses)
    return {joined_name(key): key for key in keys}


def matches(config: Config) -> dict[str, list[str]]:
    """Return each two text fields, by the name of the field that says how many words they share."""
    texts = [name for name, kind in column_fields(config) if kind == "text"]
    return {f"{a}_matches_{b}": [a, b] for a, b in combinations(texts, 2)}


def counter_keys(config: Config) -> dict[str, list[str]]:
    """Return the columns of each key that has counters, by the key's name.

    The keys are the user, the item and those in `fields.counters`. There are none if counters are
    off, or if the log has no time and so no history to count.
    """
    if not (config.log.time and config.fields.counter_windows):
        return {}
    keys = [[resolve(config, name) for name in key] for key in config.fields.counters]
    return {joined_name(key): key for key in [*([name] for name in id_fields(config)), *keys]}


def corrects_counters(config: Config) -> bool:
    """Return whether the counters' expected clicks allow for a row's position and context."""
    return bool(config.log.position or config.log.context) and config.fields.position_corrected


def counter_names(key_name: str, days: int) -> tuple[str, str, str]:
    """Return the names of a key's three counters over a window of `days`.

    They are its impressions, its clicks over expected clicks, and that ratio with no regard to
    position.
    """
    return (
        f"{key_name}_impressions_{days}d",
        f"{key_name}_coec_{days}d",
        f"{key_name}_raw_coec_{days}d",
    )


def counters(config: Config) -> dict[str, tuple[list[str], float]]:
    """Return each counter field's key columns, and its value for a key with no history."""
    defaults = (0.0, 1.0, 1.0) if corrects_counters(config) else (0.0, 1.0)
    return {
        field: (key, default)
        for name, key in counter_keys(config).items()
        for days in sorted(set(config.fields.counter_windows))
        for field, default in zip(counter_names(name, days), defaults, strict=False)
    }


def unread_counters(config: Config) -> set[str]:
    """Return the counters of `features` that the configured method does not read.

    The table has each ratio both corrected and raw, so that all methods can share it. A method that
    debiases reads the corrected one, and `plain` reads the raw one.
    """
    if not corrects_counters(config):
        return set()
    names = [
        counter_names(n, d) for n in counter_keys(config) for d in config.fields.counter_windows
    ]
    return {raw if config.train.debiases else corrected for _, corrected, raw in names}


def id_fields(config: Config) -> tuple[str, ...]:
    """Return `user_id` and `item_id`, or only `item_id` if the log has no user."""
    return IDS if config.log.user else IDS[1:]


def time_fields(config: Config) -> list[str]:
    """Return the fields to compute from the event's time, such as `hour_of_day`.

    A name that the config also lists as a column is left out, since that column supplies it.
    """
    column_names = {field.name for field in column_fields(config)}
    return [name for name in config.fields.time if config.log.time and name not in column_names]


def has_recent_clicks(config: Config) -> bool:
    return bool(config.log.time and config.log.user and config.fields.recent_clicks)


def history_days(config: Config) -> int:
    """Return how many days back the counters and the recent clicks look."""
    counted = max(config.fields.counter_windows) if counter_keys(config) else 0
    return max(counted, config.fields.recent_days if has_recent_clicks(config) else 0)


def source_columns(config: Config) -> set[str]:
    """Return the columns of the log and the dimensions that fields are made from."""
    keys = [*crosses(config).values(), *counter_keys(config).values()]
    columns = {field.name for field in column_fields(config)}.union(*keys)
    return columns - set(time_fields(config))


def dimension_keys(config: Config) -> set[str]:
    """Return the columns by which the dimensions are joined to the log."""
    return {resolve(config, name) for d in config.dimensions for name in d.log_key or d.key}


def key_columns(config: Config) -> set[str]:
    """Return the columns that are part of a counter's key, or of the log's key for a dimension."""
    return dimension_keys(config).union(*counter_keys(config).values())


def declared_fields(config: Config) -> list[Field]:
    """Return every field of `features`, in the model's order.

    Refuse too many fields, two of one name, a field that leaks the label or the position, and an
    unknown name in `fields.entity`.
    """
    fields = [
        *(Field(name, ID_KIND) for name in id_fields(config)),
        *column_fields(config),
        *(Field(name, ID_KIND) for name in [*time_fields(config), *crosses(config)]),
        *(Field(name, "numeric") for name in [*matches(config), *counters(config)]),
        *[CLICKED_ITEMS] * has_recent_clicks(config),
    ]
    if len(fields) > MAX_FIELDS:
        raise DibError(f"fields: {len(fields):,} are declared, and the limit is {MAX_FIELDS:,}")
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise DibError(f"fields: two different fields are named {name}")
    refuse_leaks(config)
    declared_entities(config)
    return fields


def declared_entities(config: Config) -> dict[str, str]:
    """Return `fields.entity` by column name, and refuse a name that no field is made from."""
    columns = (source_columns(config) | dimension_keys(config)) - set(IDS)
    for name in config.fields.entity:
        if resolve(config, name) not in columns:
            raise DibError(f"fields.entity: no field is made of {name!r}; {suggest(name, columns)}")
    return {resolve(config, name): entity for name, entity in config.fields.entity.items()}


def check_ignored(config: Config, fields: Sequence[Field]) -> None:
    """Refuse a name in `audit.ignored_fields` that is not one of `fields`."""
    names = [field.name for field in fields]
    for name in config.audit.ignored_fields:
        if resolve(config, name) not in names:
            raise DibError(f"audit.ignored_fields: {name!r} is no field; {suggest(name, names)}")


def refuse_leaks(config: Config) -> None:
    """Refuse a field or a dimension's key that uses a column of an outcome or of the position."""
    leak = "the model would be shown the answer"
    bias = "scores would carry the position's bias; it is modelled on its own"
    harms = {"log.label": (config.log.label, leak), "log.position": (config.log.position, bias)}
    field_columns, keys = source_columns(config), dimension_keys(config)
    for role, (expression, harm) in harms.items():
        for name in mentioned_columns(expression or ""):
            if stored(name) in field_columns:
                raise DibError(f"fields: {name} is part of {role}, so as a field {harm}")
            if stored(name) in keys:
                raise DibError(f"dimensions: {name} is part of {role}, so as a key {harm}")
    # An outcome may use a field, as `purchased * price` does, but must not follow from fields.
    for name, outcome in config.outcomes.items():
        if outcome.value and not log_owner(config.outcomes, name):
            columns = {outcome.value}
            with suppress(DibError):  # it may be a name with spaces
                columns = sql.columns_of(sql.parse(name, outcome.value))
            if columns and set(map(stored, columns)) <= field_columns | keys:
                raise DibError(
                    f"fields: {min(columns)} gives outcomes.{name}, so as a field {leak}"
                )
