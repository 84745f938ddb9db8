"""Read the rows that `dib predict` is to score, as the log's rows are read."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import materialize, union
from pipelines.io.names import mentioned_columns, slug, stored
from pipelines.io.outside import read_outside
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import MALFORMED, Table
from pipelines.io.sources.values import identifier, is_missing, is_rounded_id, moment
from pipelines.runtime.errors import DibError
from pipelines.stages.entities.key_tables import KeyTables
from pipelines.stages.features.fields import logged_columns
from pipelines.stages.features.values import check_values, typed

INPUT = "_input"  # a struct of the input's own columns as text, which are handed on
OWN_NAMES = {"user": "user_id", "item": "item_id", "time": "event_time"}  # by role


def read_candidate_rows(
    spark: SparkSession, source: str, layout: KeyTables, scratch: str
) -> DataFrame:
    """Return `user_id`, `item_id`, `event_time`, the log's columns that fields need, and `INPUT`.

    Refuse a table that lacks one of those columns, but for the time, and any bad row.
    """
    config, logged = layout.config, logged_columns(layout.config, layout.lookups)
    roles = (mentioned_columns(getattr(config.log, role) or "") for role in OWN_NAMES)
    expected = set(logged).union(OWN_NAMES.values(), *roles)
    frames = []
    for table in read_outside(spark, source, "--input", expected):
        table, columns, repeated = with_roles(table, config)
        texts = {stored(name): text for name, text in table.text.items()}
        texts |= {alias: columns[name] for alias, name in layout.aliases.items()}
        if missing := [name for name in logged if name not in texts]:
            raise DibError(
                f"--input: {table.files[0].url} has no column {', '.join(missing)}, which the "
                "model reads; leave a value empty where it is not known"
            )
        handed_on = [text.alias(name) for name, text in table.text.items() if name not in repeated]
        handed_on.append(F.col(MALFORMED))  # since a struct cannot be empty
        columns |= {name: texts[name] for name in logged} | {INPUT: F.struct(*handed_on)}
        is_blank = F.coalesce(*table.text.values(), MALFORMED).isNull()
        selected = (value.alias(name) for name, value in columns.items())
        frames.append(table.frame.where(~is_blank).select(*selected, MALFORMED))
    if not frames or (rows := materialize(union(frames), scratch)).isEmpty():
        raise DibError(f"--input: {source} has no rows")
    refuse_bad_rows(rows)
    check_values(rows, logged, config, source)
    return typed(rows.drop("_time", MALFORMED), logged, config)


def with_roles(table: Table, config: Config) -> tuple[Table, dict[str, Column], set[str]]:
    """Read the user, the item and the time, under the log's names for them or else under dib's.

    Also return the input's columns that the output's `user_id` and `item_id` only repeat.
    """
    sources = set()
    texts: dict[str, Column] = dict.fromkeys(OWN_NAMES, F.lit(None).cast("string"))
    for role, own_name in OWN_NAMES.items():
        if not (expression := getattr(config.log, role)):
            continue
        try:
            table, texts[role] = with_role(table, f"--input's {role}", expression)
            sources |= {own_name} & {slug(expression)}
        except DibError:
            if own_name in table.text:
                texts[role] = table.text[own_name]
                sources.add(own_name)
            elif role != "time":
                raise
    time = identifier(texts["time"])
    columns = {
        "user_id": identifier(texts["user"]),
        "item_id": identifier(texts["item"]),
        "event_time": F.coalesce(moment(time, config.log.time_format), moment(time, None)),
        "_time": time,
    }
    return table, columns, sources - {"event_time"}


def refuse_bad_rows(rows: DataFrame) -> None:
    problems = {
        "is malformed": F.col(MALFORMED).isNotNull(),
        "has no item": F.col("item_id").isNull(),
        "has an id that has lost digits": is_rounded_id(F.col("item_id"))
        | is_rounded_id(F.col("user_id")),
        "has an unreadable time": F.col("event_time").isNull() & ~is_missing(F.col("_time")),
    }
    problem = F.coalesce(*(F.when(holds, why) for why, holds in problems.items()))
    as_written = F.coalesce(MALFORMED, F.to_json(F.struct("user_id", "item_id", f"{INPUT}.*")))
    for why, text in rows.where(problem.isNotNull()).select(problem, as_written).take(1):
        raise DibError(f"--input: a row {why}: {text[:200]}")
