"""Evaluate the config's SQL expressions on rows that dib has read, whose columns have its names."""

from collections.abc import Callable, Collection

from pyspark.sql import Column, DataFrame

from pipelines.io.names import slug
from pipelines.io.sources.file import File
from pipelines.io.sources.roles import IS_NAME, with_role
from pipelines.io.sources.table import Table, text_columns
from pipelines.runtime import sql
from pipelines.runtime.errors import DibError, suggest


def over_columns(
    key: str, text: str, rename: Callable[[str], str], available: Collection[str]
) -> tuple[str, set[str]]:
    """Return a column's name or an expression in dib's names, and the columns that it reads.

    `key` is its key in the config. Refuse a column that is not `available`.
    """
    if IS_NAME.fullmatch(text) and (name := rename(text)) in available:
        return name, {name}
    tree = sql.parse(key, text)
    for name in sorted(sql.columns_of(tree)):
        if rename(name) not in available:
            raise DibError(f"{key}: there is no column {name!r}; {suggest(name, available)}")
    return f"({sql.spelled(tree, rename)})", set(map(rename, sql.columns_of(tree)))


def with_value(rows: DataFrame, key: str, expression: str, origin: str) -> tuple[DataFrame, Column]:
    """Return the rows to select the expression's value from, and that value as text.

    Columns of text are taken as numbers or flags where it needs those, as in a role of the log.
    `origin` names the rows in messages.
    """
    file, rows = File(origin, "", ""), rows.drop(f"_role_{slug(key)}")  # from an earlier call
    table, text = with_role(
        Table(rows, [file], text_columns(rows, file), ()), key, expression, True
    )
    return table.frame, text
