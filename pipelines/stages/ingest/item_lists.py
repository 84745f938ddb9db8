"""A row whose item is a list is a request. It becomes a row for each item, in order."""

import re
from collections.abc import Mapping

from pyspark.sql import Column
from pyspark.sql import functions as F

from pipelines.io.names import mentioned, slug
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.table import Table, leaves, naming_files, text_columns, with_leaves
from pipelines.io.sources.values import flag, identifier, is_missing, number

MAX_ITEMS, PEEKED_ROWS = 1000, 5
ITEMS, PLACE, ITEM, ROW_HASH = "_role_items", "_role_place", "_role_item", "_role_row_hash"
FIRST_POSITION = "1"  # `log.position`, where the config has none


def without_explode(role: str) -> str:
    """`explode(items)` says what `items` alone does."""
    return re.sub(r"(?is)^\s*explode\s*\((.*)\)\s*$", r"\1", role)


def as_list(text: Column) -> Column:
    """The values of an array, however the file stored it, or null for any other text."""
    return F.when(text.startswith("["), F.from_json(text, "array<string>"))


def holds_lists(table: Table, item: Column) -> bool:
    """Judge by the first rows. A list in a log of single items is rejected."""
    first = table.frame.select(item.alias("item")).dropna().limit(PEEKED_ROWS)
    with naming_files():
        return any(
            re.fullmatch(r"(?s)\[([\s\d\"'{-].*|null.*)?\]", row.item) for row in first.collect()
        )


def one_row_per_item(table: Table, role: str) -> Table:
    """Add `ITEMS`, `PLACE` (from 0), `ITEM`, and `ROW_HASH`, which a request's rows share.

    The item's own column then holds the one item, so that other roles can compare with it. A list
    past the limit stays one row, to be rejected.
    """
    table, text = with_role(table, "log.item", role)
    own = sorted(set(table.text) - set(map(slug, table.folder_columns)))
    row_hash = F.xxhash64(F.to_json(F.struct(*(table.text[name].alias(name) for name in own))))
    values = as_list(text)
    items = F.when(F.array_size(values) <= MAX_ITEMS, values).otherwise(F.array(text))
    frame = table.frame.withColumns({ITEMS: F.transform(items, identifier), ROW_HASH: row_hash})
    frame = frame.select("*", F.posexplode(ITEMS).alias(PLACE, ITEM))
    paths = [path for path, _ in leaves(frame.schema) if slug(".".join(path)) == slug(role)]
    frame = frame.withColumns(with_leaves(dict.fromkeys(paths, F.col(ITEM))))
    return Table(frame, table.files, text_columns(frame, table.files[0]), table.folder_columns)


def for_each_item(texts: Mapping[str, Column], roles: Mapping[str, str]) -> dict[str, Column]:
    """Give each item of a request its own value of each role.

    A list as long as the items has one value for each. Any other value holds for them all, but a
    position counts up from it, and an id gets the item's place.
    """
    each = {role: own_value(text) for role, text in texts.items()} | {"item": F.col(ITEM)}
    counted_up = (number(texts["position"]) + F.col(PLACE)).cast("string")
    each["position"] = F.coalesce(counted_up, each["position"])
    if "id" in texts:
        each["id"] = F.concat(identifier(each["id"]), F.lit("/"), F.col(PLACE))
    label = roles.get("label", "true")
    if label.lower() != "true":
        judges_items = bool(mentioned(label) & mentioned(roles["item"]))
        each["label"] = each["label"] if judges_items else clicked(texts["label"])
    return each


def own_value(text: Column) -> Column:
    values = as_list(text)
    is_parallel = F.array_size(values) == F.array_size(ITEMS)
    return F.when(is_parallel, F.get(values, F.col(PLACE))).otherwise(text)


def clicked(text: Column) -> Column:
    """Read a label that is a flag for each item, or else names the items that were clicked.

    What is neither stays as text that is no label, so that its rows are rejected.
    """
    flags = as_list(F.lower(text))
    is_parallel = F.array_size(flags) == F.array_size(ITEMS)
    named = F.transform(F.coalesce(as_list(text), F.array(text)), identifier)
    return (
        F.when(is_parallel & F.forall(flags, lambda f: flag(f).isNotNull()), F.get(flags, PLACE))
        .when(is_missing(text), "false")
        .when(
            F.array_size(F.array_except(named, ITEMS)) == 0,
            F.array_contains(named, F.col(ITEM)).cast("string"),
        )
        .when((F.array_size(ITEMS) == 1) & flag(text).isNotNull(), text)
        .otherwise(F.concat(text, F.lit(", neither a flag for each item nor the clicked items")))
    )
