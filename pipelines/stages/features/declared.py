"""The fields that a config declares, by their column names in `features`."""

from collections import Counter
from collections.abc import Sequence

from dib_serving.encoder import Field
from dib_serving.kinds import KINDS
from pipelines.config import Config
from pipelines.io.names import mentioned, slug, stored
from pipelines.runtime.errors import DibError, suggest

MAX_FIELDS = 1000
RECENT_CLICKS = "recent_clicks"
IDS = ("user_id", "item_id")
ID_KIND = "categorical"  # also of keys, crosses and time fields


def resolve(config: Config, name: str) -> str:
    """The column that a name in the config means. `user` and `item` mean the roles."""
    for role, source in (("user", config.log.user), ("item", config.log.item)):
        if source and slug(name) in (role, slug(source)):
            return f"{role}_id"
    return stored(name)


def joined_name(columns: Sequence[str]) -> str:
    return "_x_".join(name.removesuffix("_id") if name in IDS else name for name in columns)


def column_fields(config: Config) -> list[Field]:
    """The fields that are columns of the log or of a dimension."""
    named = (
        Field(resolve(config, n), kind) for kind in KINDS for n in getattr(config.fields, kind)
    )
    return list(dict.fromkeys(field for field in named if field.name not in IDS))


def crosses(config: Config) -> dict[str, list[str]]:
    keys = ([resolve(config, name) for name in cross] for cross in config.fields.crosses)
    return {joined_name(key): key for key in keys}


def counter_keys(config: Config) -> dict[str, list[str]]:
    """User and item, and any others named. A log with no time has no history to count."""
    if not (config.log.time and config.fields.counter_windows):
        return {}
    keys = [[resolve(config, name) for name in key] for key in config.fields.counters]
    return {joined_name(key): key for key in [*([name] for name in id_fields(config)), *keys]}


def corrects_counters(config: Config) -> bool:
    """Whether expected clicks allow for where a row was shown."""
    return bool(config.log.position or config.log.context) and config.fields.position_corrected


def counter_names(key_name: str, days: int) -> tuple[str, str, str]:
    """Impressions, clicks over expected clicks, and that ratio with no regard to position."""
    return (
        f"{key_name}_impressions_{days}d",
        f"{key_name}_coec_{days}d",
        f"{key_name}_raw_coec_{days}d",
    )


def counters(config: Config) -> dict[str, tuple[list[str], float]]:
    """Each counter field's key, and its value for a key with no history."""
    starts = (0.0, 1.0, 1.0) if corrects_counters(config) else (0.0, 1.0)
    return {
        field: (key, start)
        for name, key in counter_keys(config).items()
        for days in sorted(set(config.fields.counter_windows))
        for field, start in zip(counter_names(name, days), starts, strict=False)
    }


def unread_counters(config: Config) -> set[str]:
    """`features` has each ratio both corrected and raw, so that `plain` can share the table."""
    if not corrects_counters(config):
        return set()
    names = [
        counter_names(n, d) for n in counter_keys(config) for d in config.fields.counter_windows
    ]
    return {raw if config.train.debiases else corrected for _, corrected, raw in names}


def id_fields(config: Config) -> tuple[str, ...]:
    return IDS if config.log.user else IDS[1:]


def time_fields(config: Config) -> list[str]:
    """One that the config also names as a column is the log's own."""
    taken = {field.name for field in column_fields(config)}
    return [name for name in config.fields.time if config.log.time and name not in taken]


def has_recent_clicks(config: Config) -> bool:
    return bool(config.log.time and config.log.user and config.fields.recent_clicks)


def history_days(config: Config) -> int:
    """Return how many days back the counters and the recent clicks look."""
    counted = max(config.fields.counter_windows) if counter_keys(config) else 0
    return max(counted, config.fields.recent_days if has_recent_clicks(config) else 0)


def source_columns(config: Config) -> set[str]:
    """The columns of the log and the dimensions that fields are made from."""
    keys = [*crosses(config).values(), *counter_keys(config).values()]
    named = {field.name for field in column_fields(config)}.union(*keys)
    return named - set(time_fields(config))


def declared_fields(config: Config) -> list[Field]:
    """Every field of `features`, in the model's order."""
    fields = [
        *(Field(name, ID_KIND) for name in id_fields(config)),
        *column_fields(config),
        *(Field(name, ID_KIND) for name in [*time_fields(config), *crosses(config)]),
        *(Field(name, "numeric") for name in counters(config)),
        *[Field(RECENT_CLICKS, "multi")] * has_recent_clicks(config),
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
    keys = (resolve(config, name) for d in config.dimensions for name in d.log_key or d.key)
    columns = source_columns(config).union(keys) - set(IDS)
    for name in config.fields.entity:
        if resolve(config, name) not in columns:
            raise DibError(f"fields.entity: no field is made of {name!r}; {suggest(name, columns)}")
    return {resolve(config, name): entity for name, entity in config.fields.entity.items()}


def check_ignored(config: Config, fields: Sequence[Field]) -> None:
    names = [field.name for field in fields]
    for name in config.audit.ignored_fields:
        if resolve(config, name) not in names:
            raise DibError(f"audit.ignored_fields: {name!r} is no field; {suggest(name, names)}")


def refuse_leaks(config: Config) -> None:
    harms = {
        "label": "the model would be shown the answer",
        "position": "scores would carry the position's bias; it is modelled on its own",
    }
    used = source_columns(config)
    keys = {resolve(config, name) for d in config.dimensions for name in d.log_key or d.key}
    for role, harm in harms.items():
        for name in mentioned(getattr(config.log, role) or ""):
            if stored(name) in used:
                raise DibError(f"fields: {name} is part of log.{role}, so as a field {harm}")
            if stored(name) in keys:
                raise DibError(f"dimensions: {name} is part of log.{role}, so as a key {harm}")
