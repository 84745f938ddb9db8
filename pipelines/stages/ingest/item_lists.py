"""Expand a row whose item is a list into a row for each item, in order. Such a row is a request."""

import re
from collections.abc import Mapping

from pyspark.sql import Column
from pyspark.sql import functions as F

from pipelines.io.names import mentioned_columns, slug
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import (
    Table,
    explain_read_errors,
    leaves,
    replace_nested_columns,
    text_columns,
)
from pipelines.io.sources.values import flag, identifier, is_missing, number

MAX_ITEMS, PEEKED_ROWS = 1000, 5
ITEMS, PLACE, ITEM, ROW_HASH = "_role_items", "_role_place", "_role_item", "_role_row_hash"
FIRST_POSITION = "1"  # the value of `log.position` where the config has none


def without_explode(role: str) -> str:
    """Strip an `explode(...)` from around the role, since `items` alone means the same."""
    return re.sub(r"(?is)^\s*explode\s*\((.*)\)\s*$", r"\1", role)


def as_list(text: Column) -> Column:
    """Return the values of an array, however the file stored it, or null for any other text."""
    return F.when(text.startswith("["), F.from_json(text, "array<string>"))


def holds_lists(table: Table, item: Column) -> bool:
    """Return whether `item` holds lists, judging by the table's first rows.

    If it does not, a list on a later row is rejected.
    """
    first_rows = table.frame.select(item.alias("item")).dropna().limit(PEEKED_ROWS)
    with explain_read_errors():
        return any(
            re.fullmatch(r"(?s)\[([\s\d\"'{-].*|null.*)?\]", row.item)
            for row in first_rows.collect()
        )


def one_row_per_item(table: Table, role: str) -> Table:
    """Return the table with a row for each item of the list that `role` names.

    It adds the columns `ITEMS` (the list), `PLACE` (from 0), `ITEM`, and `ROW_HASH`, which the rows
    of one list share. The item's own column then holds the one item, so that other roles can
    compare with it. A list of over `MAX_ITEMS` stays one row, to be rejected.
    """
    table, text = with_role(table, "log.item", role)
    file_columns = sorted(set(table.text) - set(map(slug, table.folder_columns)))
    row_hash = F.xxhash64(
        F.to_json(F.struct(*(table.text[name].alias(name) for name in file_columns)))
    )
    values = as_list(text)
    items = F.when(F.array_size(values) <= MAX_ITEMS, values).otherwise(F.array(text))
    frame = table.frame.withColumns({ITEMS: F.transform(items, identifier), ROW_HASH: row_hash})
    frame = frame.select("*", F.posexplode(ITEMS).alias(PLACE, ITEM))
    paths = [path for path, _ in leaves(frame.schema) if slug(".".join(path)) == slug(role)]
    frame = frame.withColumns(replace_nested_columns(dict.fromkeys(paths, F.col(ITEM))))
    return Table(frame, table.files, text_columns(frame, table.files[0]), table.folder_columns)


def for_each_item(texts: Mapping[str, Column], roles: Mapping[str, str]) -> dict[str, Column]:
    """Return each role's text for one item of a request, given its `texts` for the whole request.

    A list as long as the items has one value for each. Any other value holds for them all, except
    that a position counts up from it, and an id gets the item's place appended.
    """
    item_texts = {role: value_for_item(text) for role, text in texts.items()} | {
        "item": F.col(ITEM)
    }
    counted_up = (number(texts["position"]) + F.col(PLACE)).cast("string")
    item_texts["position"] = F.coalesce(counted_up, item_texts["position"])
    if "id" in texts:
        item_texts["id"] = F.concat(identifier(item_texts["id"]), F.lit("/"), F.col(PLACE))
    label = roles.get("label", "true")
    if label.lower() != "true":
        label_reads_item = bool(mentioned_columns(label) & mentioned_columns(roles["item"]))
        item_texts["label"] = (
            item_texts["label"] if label_reads_item else item_label(texts["label"])
        )
    return item_texts


def value_for_item(text: Column) -> Column:
    """Return the item's element if `text` is a list as long as the items, or else `text` itself."""
    values = as_list(text)
    is_parallel = F.array_size(values) == F.array_size(ITEMS)
    return F.when(is_parallel, F.get(values, F.col(PLACE))).otherwise(text)


def item_label(text: Column) -> Column:
    """Return one item's label, from a `text` that has a flag for each item or names those clicked.

    Any other value becomes text that is no valid label, so that its rows are rejected.
    """
    flags = as_list(F.lower(text))
    is_parallel = F.array_size(flags) == F.array_size(ITEMS)
    clicked_items = F.transform(F.coalesce(as_list(text), F.array(text)), identifier)
    return (
        F.when(is_parallel & F.forall(flags, lambda f: flag(f).isNotNull()), F.get(flags, PLACE))
        .when(is_missing(text), "false")
        .when(
            F.array_size(F.array_except(clicked_items, ITEMS)) == 0,
            F.array_contains(clicked_items, F.col(ITEM)).cast("string"),
        )
        .when((F.array_size(ITEMS) == 1) & flag(text).isNotNull(), text)
        .otherwise(F.concat(text, F.lit(", neither a flag for each item nor the clicked items")))
    )
