"""A role in the config is a column's name or a Spark SQL expression. Either way it gives text."""

import re
from dataclasses import replace

from pyspark.errors import AnalysisException, IllegalArgumentException, SparkRuntimeException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.errors import DibError, suggest
from pipelines.names import mentioned, slug
from pipelines.sources.reading import OURS, Table
from pipelines.sources.values import as_text, flag, is_missing, number
from pipelines.tables import column

SAMPLE_ROWS = 1000
IS_NAME = re.compile(r"[^()<>=!+*/%|&']*")


def with_role(table: Table, key: str, role: str, numeric: bool = False) -> tuple[Table, Column]:
    """The role's value as text, and the table to select it from. `key` names it in messages.

    In an expression, a text column is taken as a number or a flag where it holds those and either
    the role is `numeric` or the expression does not work on text. Spark alone would compare
    '3.5' > 3 as integers.
    """
    for field in table.frame.schema:
        if field.name.strip().lower() == role.lower():
            return table, as_text(column(field.name), field.dataType)
    if slug(role) in table.text and IS_NAME.fullmatch(role):
        return table, table.text[slug(role)]

    where = table.files[0].url
    no_column = DibError(
        f"{key}: {where} has no column {role!r}; {suggest(slug(role), table.text)}"
    )
    # Spark would take a missing `user` or `current_date` for the function of that name.
    if role.isidentifier() and role.lower() not in ("true", "false"):
        raise no_column

    name = f"_role_{slug(key)}"
    failure: Exception | None = None
    for kind in ("double", "bigint", None) if numeric else (None, "double", "bigint"):
        try:
            frame = evaluated(table, role, name, typed_columns(table, role, kind) if kind else {})
            value = as_text(F.col(name), frame.schema[name].dataType)
            return replace(table, frame=frame), value
        except (AnalysisException, IllegalArgumentException, SparkRuntimeException) as error:
            failure = failure or error
    if re.fullmatch(r"[\w .-]+", role):
        raise no_column
    cause = str(failure).splitlines()[0].partition(" SQLSTATE")[0]
    raise DibError(f"{key}: cannot evaluate {role!r} on {where}: {cause}")


def evaluated(table: Table, role: str, name: str, typed: dict[str, Column]) -> DataFrame:
    """The table's rows as they were, with the expression's value over the `typed` columns."""
    theirs = [c for c in table.frame.columns if c not in OURS and not c.startswith("_role_")]
    inputs = (typed.get(c, column(c)).alias(c) for c in theirs)
    unreadable = F.lit(False)
    for source, value in typed.items():
        unreadable |= value.isNull() & ~is_missing(column(source))
    bound = table.frame.select(F.struct("*").alias("_row"), unreadable.alias("_bad"), *inputs)
    return bound.select("_row.*", F.when(~F.col("_bad"), F.expr(role)).alias(name))


def typed_columns(table: Table, role: str, kind: str) -> dict[str, Column]:
    """The text columns that `role` mentions and that mostly hold numbers or flags, as those."""
    typed = {}
    for name, held in table.frame.dtypes:
        if held != "string" or slug(name) not in mentioned(role):
            continue
        text = column(name)
        sample = table.frame.where(~is_missing(text)).select(text).limit(SAMPLE_ROWS)
        counts = sample.agg(F.count("*"), F.count(number(text)), F.count(flag(text)))
        rows, numbers, flags = counts.collect()[0]
        if 2 * numbers > rows:
            value = F.coalesce(number(text), flag(text).cast("double"))
            typed[name] = F.coalesce(text.try_cast(kind), value.try_cast(kind))
        elif 2 * flags > rows and "'" not in role and '"' not in role:
            typed[name] = flag(text)
    return typed
