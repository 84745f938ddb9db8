"""Evaluates the config's roles, such as the user or the label, on a source's rows.

A role is given as a column's name or as a Spark SQL expression. Either way its value is text.
"""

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
from pipelines.io.names import mentioned_columns, slug
from pipelines.io.sources.table import (
    MALFORMED,
    OURS,
    Table,
    explain_read_errors,
    leaf,
    leaves,
    replace_nested_columns,
)
from pipelines.io.sources.values import (
    as_text,
    field_as_text,
    flag,
    is_missing,
    number,
    number_or_flag,
)
from pipelines.runtime.errors import DibError, suggest

SAMPLE_ROWS = 1000
# Matches a role that has no operator, bracket or single quote, and so may be a column's name.
IS_NAME = re.compile(r"(?!\s*[-~])[^()<>=!+*/%|&']*")
# Matches a column's name within an expression, with any backticks and nested fields.
NAME = r"((?:`[^`]+`|[^\W\d]\w*)(?:\.(?:`[^`]+`|\w+))*+)"
TEXT_FUNCTIONS = "length|lower|upper|[lr]?trim|substr(?:ing)?|left|right|concat|split|hash|xxhash64"
# These match a column that is compared with a quoted value, or is passed to a text function.
USES_AS_TEXT = (
    rf"{NAME}\s*(?:[=!<>]+|,|(?:not\s+)?(?:[ri]?like|regexp|between|in\s*\()|when)\s*['\"]",
    rf"['\"]\s*[=!<>]+\s*{NAME}",
    rf"\b(?:{TEXT_FUNCTIONS})\s*\(\s*{NAME}",
)
# This working column is true where a value could not be cast to the number or flag that was needed.
UNREADABLE = "_role_unreadable"
FLAGS_AS_NUMBERS = "double, flags too"  # the last cast that is tried, as for `1 + is_sale`

Path = tuple[str, ...]  # a column's name, followed by those of the nested fields within it


class Contents(NamedTuple):
    """How many of a text column's first values are of each kind."""

    values: int
    numbers: int
    flags: int
    long_ids: int  # whole numbers that a float cannot hold


def with_role(table: Table, key: str, role: str, numeric: bool = False) -> tuple[Table, Column]:
    """Return the table to select the role's value from, and that value as a text column.

    `key` is the role's key in the config, for messages.

    In an expression, a text column that holds numbers or flags is cast to those, if the role is
    `numeric` or if the expression does not work on text. Spark alone would compare '3.5' > 3 as
    integers. The value is null on a row where such a column holds something else.
    """
    if (text := named_column(table, role)) is not None:
        return table, text
    name = f"_role_{slug(key)}"
    frame = with_expression(table, key, role, name, numeric)
    value = F.when(~F.col(UNREADABLE), column(name))
    frame = frame.withColumn(name, value).drop(UNREADABLE)
    return replace(table, frame=frame), as_text(column(name), frame.schema[name].dataType)


def rows_where(table: Table, condition: str) -> DataFrame:
    """Return the rows for which the condition holds.

    A row that is too broken to tell is kept too, marked as `MALFORMED`, so that it is counted.
    """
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
    """Return the column that the role names, as text, or None if it names no column.

    A column of that very name, in any case, comes before one that only has the same slug.
    """
    for field in table.frame.schema:
        if field.name.strip().lower() == role.lower():
            return field_as_text(column(field.name), field)
    return table.text.get(slug(role)) if IS_NAME.fullmatch(role) else None


def with_expression(table: Table, key: str, role: str, name: str, numeric: bool) -> DataFrame:
    """Return the table's rows with the expression's value as `name`, and with `UNREADABLE`.

    The expression is tried with its text columns cast to each of several types, and the first try
    that Spark accepts wins. Plain text is tried last if the role is `numeric`, and otherwise first.
    """
    url = table.files[0].url
    no_column = DibError(f"{key}: {url} has no column {role!r}; {suggest(slug(role), table.text)}")
    # Spark would take a missing `user` or `current_date` for the function of that name.
    if role.isidentifier() and role.lower() not in ("true", "false"):
        raise no_column

    value_counts = cache(lambda path: count_sample_values(table.frame, path))
    cast_types = ["double", "bigint", "boolean", FLAGS_AS_NUMBERS]
    failure: Exception | None = None
    for cast_type in [*cast_types, None] if numeric else [None, *cast_types]:
        typed = dict(typed_columns(table, role, cast_type, value_counts)) if cast_type else {}
        try:
            return evaluate_role(table, role, name, typed)
        except (AnalysisException, IllegalArgumentException, SparkRuntimeException) as error:
            failure = failure or error
    if re.fullmatch(r"[\w .-]+", role):
        raise no_column
    cause = str(failure).splitlines()[0].partition(" SQLSTATE")[0]
    raise DibError(f"{key}: cannot evaluate {role!r} on {url}: {cause}")


def evaluate_role(table: Table, role: str, name: str, typed: dict[Path, Column]) -> DataFrame:
    """Return the table's rows with the expression's value as `name`, and with `UNREADABLE`.

    The expression sees the `typed` columns in place of their text. The rows that are returned keep
    the text.
    """
    source_columns = [
        c for c in table.frame.columns if c not in OURS and not c.startswith("_role_")
    ]
    replaced = replace_nested_columns(typed)
    inputs = (replaced.get(c, column(c)).alias(c) for c in source_columns)
    unreadable = F.lit(False)
    for path, value in typed.items():
        unreadable |= value.isNull() & ~is_missing(leaf(path))
    bound = table.frame.select(F.struct("*").alias("_row"), unreadable.alias(UNREADABLE), *inputs)
    # Within `when`, Spark refuses a function that would add rows.
    return bound.select("_row.*", UNREADABLE, F.when(F.lit(True), F.expr(role)).alias(name))


def typed_columns(
    table: Table, role: str, cast_type: str, value_counts: Callable[[Path], Contents]
) -> Iterator[tuple[Path, Column]]:
    """Yield the path and the cast value of each text column that `role` needs as a number or flag.

    Those are the columns that it mentions and that mostly hold numbers or flags. Numbers are cast
    to `cast_type`, and long ids to decimals, which keep their digits. A column that the role
    compares with a quoted value, or passes to a text function, stays text.
    """
    used_as_text = {
        slug(name) for use in USES_AS_TEXT for name in re.findall(use, role, re.IGNORECASE)
    }
    names = mentioned_columns(role) - used_as_text
    for path, field in leaves(table.frame.schema):
        if not isinstance(field.dataType, StringType) or slug(".".join(path)) not in names:
            continue
        text, counts = leaf(path), value_counts(path)
        if 2 * counts.numbers > counts.values and (
            cast_type != "boolean" or counts.flags < counts.numbers
        ):
            number_type = (
                "decimal(38,0)"
                if counts.long_ids
                else "double"
                if cast_type in ("boolean", FLAGS_AS_NUMBERS)
                else cast_type
            )
            value = number_or_flag(text)
            if number_type == "bigint":  # a cast would give the largest one for any beyond it
                value = F.when(F.abs(value) < 2.0**63, value)
            yield path, F.coalesce(text.cast(number_type), value.cast(number_type))
        elif 2 * counts.flags > counts.values:
            yield path, flag(text).cast("double" if cast_type == FLAGS_AS_NUMBERS else "boolean")


def count_sample_values(frame: DataFrame, path: Sequence[str]) -> Contents:
    """Count the numbers, flags and long ids among the column's first `SAMPLE_ROWS` values.

    Missing values are skipped.
    """
    sample = frame.select(leaf(path).alias("text"))
    text = F.col("text")
    sample = sample.where(~is_missing(text)).limit(SAMPLE_ROWS)
    long_ids = F.count_if(text.rlike(r"^-?\d{16,38}$"))
    with explain_read_errors():
        counts = sample.agg(F.count("*"), F.count(number(text)), F.count(flag(text)), long_ids)
        return Contents(*counts.collect()[0])
