"""A role in the config is a column's name or a Spark SQL expression. Either way it gives text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pyspark.errors import AnalysisException, IllegalArgumentException, SparkRuntimeException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType

from pipelines.io.frames import column
from pipelines.io.names import mentioned, slug
from pipelines.io.sources.table import (
    MALFORMED,
    OURS,
    Table,
    leaf,
    leaves,
    naming_files,
    with_leaves,
)
from pipelines.io.sources.values import as_text, field_as_text, flag, is_missing, number
from pipelines.runtime.errors import DibError, suggest

SAMPLE_ROWS = 1000
IS_NAME = re.compile(r"[^()<>=!+*/%|&']*")
NAME = r"((?:`[^`]+`|[^\W\d]\w*)(?:\.(?:`[^`]+`|\w+))*+)"
TEXT_FUNCTIONS = "length|lower|upper|[lr]?trim|substr(?:ing)?|left|right|concat|split|hash|xxhash64"
USES_AS_TEXT = (
    rf"{NAME}\s*(?:[=!<>]+|,|(?:not\s+)?(?:[ri]?like|regexp|between|in\s*\()|when)\s*['\"]",
    rf"['\"]\s*[=!<>]+\s*{NAME}",
    rf"\b(?:{TEXT_FUNCTIONS})\s*\(\s*{NAME}",
)
UNREADABLE = "_role_unreadable"

Path = tuple[str, ...]


class Contents(NamedTuple):
    """How many of a text column's first values are of each kind."""

    values: int
    numbers: int
    flags: int
    long_ids: int  # whole numbers that a float cannot hold


def with_role(table: Table, key: str, role: str, numeric: bool = False) -> tuple[Table, Column]:
    """The role's value as text, and the table to select it from. `key` names it in messages.

    In an expression, a text column is taken as a number or a flag where it holds those and either
    the role is `numeric` or the expression does not work on text. Spark alone would compare
    '3.5' > 3 as integers. The value is null on a row where such a column holds something else.
    """
    if (text := named_column(table, role)) is not None:
        return table, text
    name = f"_role_{slug(key)}"
    frame = with_expression(table, key, role, name, numeric)
    value = F.when(~F.col(UNREADABLE), column(name))
    frame = frame.withColumn(name, value).drop(UNREADABLE)
    return replace(table, frame=frame), as_text(column(name), frame.schema[name].dataType)


def rows_where(table: Table, condition: str) -> DataFrame:
    """Keep the rows that the condition holds for. A row that is too broken to tell stays as well,
    as a malformed one, so that it is counted."""
    if (text := named_column(table, condition)) is not None:
        return table.frame.where(F.coalesce(flag(text), F.col(MALFORMED).isNotNull()))
    name = "_role_where"
    frame = with_expression(table, "where", condition, name, numeric=True)
    if dict(frame.dtypes)[name] != "boolean":
        raise DibError(f"where: {condition!r} is not a condition, such as event_type = 'view'")
    raw = F.to_json(F.struct(*(text.alias(name) for name, text in table.text.items())))
    undecided = F.when(F.col(UNREADABLE) & F.col(name).isNull(), raw)
    frame = frame.withColumn(MALFORMED, F.coalesce(MALFORMED, undecided))
    return frame.where(F.coalesce(name, F.col(MALFORMED).isNotNull())).drop(name, UNREADABLE)


def named_column(table: Table, role: str) -> Column | None:
    """The text of the column that the role names, if it is no expression."""
    for field in table.frame.schema:
        if field.name.strip().lower() == role.lower():
            return field_as_text(column(field.name), field)
    return table.text.get(slug(role)) if IS_NAME.fullmatch(role) else None


def with_expression(table: Table, key: str, role: str, name: str, numeric: bool) -> DataFrame:
    """Add the expression's value as `name`, and `UNREADABLE`."""
    where = table.files[0].url
    no_column = DibError(
        f"{key}: {where} has no column {role!r}; {suggest(slug(role), table.text)}"
    )
    # Spark would take a missing `user` or `current_date` for the function of that name.
    if role.isidentifier() and role.lower() not in ("true", "false"):
        raise no_column

    contents = cache(lambda path: sample_contents(table.frame, path))
    kinds = ["double", "bigint", "boolean"]
    failure: Exception | None = None
    for kind in [*kinds, None] if numeric else [None, *kinds]:
        typed = dict(typed_columns(table, role, kind, contents)) if kind else {}
        try:
            return evaluated(table, role, name, typed)
        except (AnalysisException, IllegalArgumentException, SparkRuntimeException) as error:
            failure = failure or error
    if re.fullmatch(r"[\w .-]+", role):
        raise no_column
    cause = str(failure).splitlines()[0].partition(" SQLSTATE")[0]
    raise DibError(f"{key}: cannot evaluate {role!r} on {where}: {cause}")


def evaluated(table: Table, role: str, name: str, typed: dict[Path, Column]) -> DataFrame:
    """The table's rows as they were, with the expression's value over the `typed` columns."""
    theirs = [c for c in table.frame.columns if c not in OURS and not c.startswith("_role_")]
    replaced = with_leaves(typed)
    inputs = (replaced.get(c, column(c)).alias(c) for c in theirs)
    unreadable = F.lit(False)
    for path, value in typed.items():
        unreadable |= value.isNull() & ~is_missing(leaf(path))
    bound = table.frame.select(F.struct("*").alias("_row"), unreadable.alias(UNREADABLE), *inputs)
    # Within `when`, Spark refuses a function that would add rows.
    return bound.select("_row.*", UNREADABLE, F.when(F.lit(True), F.expr(role)).alias(name))


def typed_columns(
    table: Table, role: str, kind: str, contents: Callable[[Path], Contents]
) -> Iterator[tuple[Path, Column]]:
    """Yield the text columns that `role` mentions and that mostly hold numbers or flags, as those.
    A column that the role compares with a quoted value, or gives to a text function, stays text."""
    as_texts = {slug(name) for use in USES_AS_TEXT for name in re.findall(use, role, re.IGNORECASE)}
    names = mentioned(role) - as_texts
    for path, field in leaves(table.frame.schema):
        if not isinstance(field.dataType, StringType) or slug(".".join(path)) not in names:
            continue
        text, held = leaf(path), contents(path)
        if 2 * held.numbers > held.values and (kind != "boolean" or held.flags < held.numbers):
            own = "decimal(38,0)" if held.long_ids else "double" if kind == "boolean" else kind
            value = F.coalesce(number(text), flag(text).cast("double"))
            yield path, F.coalesce(text.try_cast(own), value.try_cast(own))
        elif 2 * held.flags > held.values:
            yield path, flag(text)


def sample_contents(frame: DataFrame, path: Sequence[str]) -> Contents:
    sample = frame.select(leaf(path).alias("text"))
    text = F.col("text")
    sample = sample.where(~is_missing(text)).limit(SAMPLE_ROWS)
    long_ids = F.count_if(text.rlike(r"^-?\d{16,38}$"))
    with naming_files():
        counts = sample.agg(F.count("*"), F.count(number(text)), F.count(flag(text)), long_ids)
        return Contents(*counts.collect()[0])
