"""Parse a log's rows into the columns of `events`, and give each bad row its reason.

A role is what a column means to dib, such as the user or the label. A `side` says which log is
meant: `IMPRESSIONS` or `CLICKS`.
"""

import zlib
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from pipelines.io.names import (
    CONTEXT,
    RANKER_SCORE,
    REQUEST,
    SHUFFLED,
    mentioned_columns,
    optional,
    stored,
)
from pipelines.io.sources.file import File
from pipelines.io.sources.reading import open_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import DATA_FILE, FILE, MALFORMED, Table
from pipelines.io.sources.text_files import REPLACEMENT
from pipelines.io.sources.values import flag, identifier, is_missing, is_plausible, moment, number
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest import item_lists
from pipelines.stages.ingest.rules import example, reason, rules_of_rows
from pipelines.stages.ingest.settings import Log

IMPRESSIONS, CLICKS = "impressions", "clicks"
OPTIONAL_ROLES = (
    *("user", "position", "propensity", "uniform"),
    *("shuffled", "request", "ranker_score"),
)
ROLES = ("id", "item", "label", "time", *OPTIONAL_ROLES)
NUMERIC_ROLES = ("label", "position", "propensity", "uniform", "shuffled", "ranker_score")
CONTEXT_ROLE = "context_"  # a context's role is this prefix plus its index in `log.context`


def click_keys(log: Log) -> dict[str, str]:
    """Return the columns that match a click to an impression, as `{log's name: click log's name}`.

    They are the user and the item unless `log.clicks.key` is set. With no click log there are none.
    """
    key = log.clicks.key if log.clicks else {}
    if key is None:
        key = [role for role in (log.user, log.item) if role]
    return key if isinstance(key, dict) else {name: name for name in key}


def source_of(log: Log, side: str) -> Source:
    """Return the settings that say where the files of this side's log are, and how to read them."""
    return log.clicks if side == CLICKS and log.clicks else log


def roles_of(log: Log, side: str) -> dict[str, str]:
    """Return the column or expression that the config gives each role of this side's log.

    The columns of `log.context` become the roles `context_0`, `context_1` and so on. Those that
    clicks are matched on become `key_0`, `key_1` and so on.
    """
    if side == CLICKS and log.clicks:
        expressions = {"time": log.clicks.time or log.time}
        keys = list(click_keys(log).values())
    else:
        expressions = {name: getattr(log, name) for name in ROLES}
        expressions |= {f"{CONTEXT_ROLE}{n}": role for n, role in enumerate(log.context)}
        keys = list(click_keys(log))
    return {n: r for n, r in expressions.items() if r} | {
        f"key_{i}": key for i, key in enumerate(keys)
    }


def is_optional(role: str) -> bool:
    """Return whether some of the log's files may lack this role's column."""
    return role in OPTIONAL_ROLES or role.startswith(CONTEXT_ROLE)


def role_key(side: str, name: str) -> str:
    """Return the config key of the role `name`, such as `log.user`, for use in messages."""
    if name.startswith(CONTEXT_ROLE):
        return "log.context"
    return f"log.{name}" if side == IMPRESSIONS and name in ROLES else f"log.clicks.{name}"


def open_log(spark: SparkSession, log: Log, side: str, files: Sequence[File]) -> list[Table]:
    """Open these files of one log as tables, expecting the columns that its roles mention."""
    expected_columns = set().union(*map(mentioned_columns, roles_of(log, side).values()))
    return open_tables(spark, source_of(log, side), files, expected_columns)


class Parsed(NamedTuple):
    """The rows that `parse` made from a table, and what it learned about the table."""

    rows: DataFrame
    absent: dict[str, str]  # the optional roles that could not be read, each with its error message
    has_lists: bool  # whether the source has a row for each request, with a list of items


class RoleTexts(NamedTuple):
    """The unparsed text of each role in a table. `absent` and `has_lists` are as in `Parsed`."""

    table: Table  # the table that `texts` can be selected from
    texts: dict[str, Column]  # by role
    absent: dict[str, str]
    has_lists: bool


def with_single_items(table: Table, log: Log, side: str) -> tuple[Table, dict[str, str], bool]:
    """Return the table with a row for each item, its roles, and whether it had lists of items."""
    roles = roles_of(log, side)
    if side != IMPRESSIONS:
        return table, roles, False
    item = item_lists.without_explode(log.item)
    roles = {name: item if role == log.item else role for name, role in roles.items()}
    if not item_lists.holds_lists(*with_role(table, "log.item", item)):
        return table, roles, False
    roles.setdefault("position", item_lists.FIRST_POSITION)
    return item_lists.one_row_per_item(table, item), roles, True


def read_roles(table: Table, log: Log, side: str) -> RoleTexts:
    """Return each role's value as text. An optional role that the table lacks is null."""
    table, roles, has_lists = with_single_items(table, log, side)
    texts, absent = {}, {}
    for name, role in roles.items():
        if has_lists and role == roles["item"]:
            texts[name] = F.col(item_lists.ITEM)
            continue
        try:
            table, texts[name] = with_role(table, role_key(side, name), role, name in NUMERIC_ROLES)
        except DibError as error:
            if not is_optional(name):
                raise
            absent[name], texts[name] = str(error), F.lit(None).cast("string")
    texts = item_lists.for_each_item(texts, roles) if has_lists else texts
    return RoleTexts(table, texts, absent, has_lists)


def parse(table: Table, log: Log, side: str, run_date: date) -> Parsed:
    """Parse a table of the log, keeping its bad rows as well as its good ones.

    The rows have the event columns except `event_id`, the source's own columns as text, the marks
    of `row_marks`, and these working columns:

    - `_id` is the value of `log.id`, and `_key` has the values that clicks are matched on.
    - `_context` is a hash of the row without its label, and `_row` is one with its label.
    - `_folders` is a hash of the row's `name=value` folders, which a redelivery may change.
    - `_reason` says why the row is bad, and is null for a good row.
    - `_example` is that reason together with the offending value and the fix.
    - `_raw` is the row as it was written, and `_file` and `_data_file` say where it came from.
    """
    table, texts, absent, has_lists = read_roles(table, log, side)
    roles = dict.fromkeys(texts, "the list's order") | roles_of(log, side)
    columns = {stored(name): text.alias(stored(name)) for name, text in sorted(table.text.items())}
    list_columns = [item_lists.ROW_HASH, item_lists.PLACE] * has_lists
    data_file = F.col(DATA_FILE if DATA_FILE in table.frame.columns else FILE).alias(DATA_FILE)
    role_texts = (text.alias(f"_{name}_text") for name, text in texts.items())
    rows = table.frame.select(
        *columns.values(), FILE, data_file, MALFORMED, *list_columns, *role_texts
    )

    def text(role: str) -> Column:
        return F.col(f"_{role}_text") if role in roles else F.lit(None).cast("string")

    rows = with_computed_once(rows, {f"_{role}": identifier(text(role)) for role in ("id", "time")})
    rows = with_computed_once(
        rows,
        {
            "event_time": moment(
                F.col("_time"), source_of(log, side).time_format or log.time_format
            ),
            "user_id": identifier(text("user")),
            "item_id": identifier(text("item")),
            "label": flag(text("label")).cast("int"),
            "position": number(text("position")),
            "propensity": number(text("propensity")),
            "uniform": flag(text("uniform")),
            **optional_columns({role: text(role) for role in roles}),
        },
    )
    rows = rows.withColumns(row_marks(rows, text("label"), list(columns), has_lists))
    label_columns = {stored(name) for name in mentioned_columns(roles.get("label", ""))} & set(
        columns
    )
    role_columns = {stored(name) for role in roles.values() for name in mentioned_columns(role)}
    folders = sorted(set(map(stored, table.folder_columns)) - role_columns)
    hashed_columns = [
        name for name in columns if name not in {*label_columns, *folders}
    ] + list_columns
    rows = rows.withColumns(
        {"_context": content_hash(hashed_columns), "_folders": content_hash(folders)}
    )
    rows = rows.withColumn("event_date", day_of(log, run_date))
    as_written = F.struct(*(F.col(stored(name)).alias(name) for name in table.text))
    keys = (identifier(text(role)) for role in roles if role.startswith("key_"))
    rules = rules_of_rows(roles)
    rows = with_computed_once(rows, {"_reason": reason(rules, list(columns))}).withColumns(
        {
            "_example": example(rules, roles),
            "position": F.col("position").cast("int"),
            "uniform": F.col("uniform").eqNullSafe(True),
            "click_time": F.lit(None).cast("timestamp"),
            "_key": F.array(*keys).cast("array<string>"),
            "_row": F.xxhash64("_context", content_hash(sorted(label_columns))),
            "_raw": F.coalesce(MALFORMED, F.to_json(as_written)),
        }
    )
    temporary = (MALFORMED, "_time", *list_columns, *(f"_{role}_text" for role in roles))
    return Parsed(rows.drop(*temporary), absent, has_lists)


def row_marks(
    rows: DataFrame, label: Column, columns: Sequence[str], has_lists: bool
) -> dict[str, Column]:
    """Return the flags that the day's counts and the search for duplicates need on each row.

    In a log of lists, also return the request column: a list that has no request of its own gets
    the hash of its row as one.
    """
    request = optional(rows, REQUEST)
    is_label_unreadable = F.col("label").isNull() & ~is_missing(label) & F.col(MALFORMED).isNull()
    marks = {
        "_is_anonymous": F.col("user_id").isNull() & request.isNull(),
        "_is_garbled": F.concat_ws("", MALFORMED, *columns).contains(REPLACEMENT),
        "_may_be_click": F.col("label").eqNullSafe(1) | is_label_unreadable,
        "_is_request_made_up": request.isNull() & F.lit(has_lists),
    }
    return marks | ({REQUEST: F.coalesce(request, F.hex(item_lists.ROW_HASH))} if has_lists else {})


def optional_columns(texts: dict[str, Column]) -> dict[str, Column]:
    """Parse those of the `OPTIONAL_COLUMNS` whose role is among `texts`, and return them by name.

    The context's parts are joined into one text, such as `home / phone`.
    """
    readers = {
        "request": (REQUEST, identifier),
        "shuffled": (SHUFFLED, flag),
        "ranker_score": (RANKER_SCORE, number),
    }
    columns = {name: read(texts[role]) for role, (name, read) in readers.items() if role in texts}
    parts = [identifier(text) for role, text in texts.items() if role.startswith(CONTEXT_ROLE)]
    if parts:
        columns[CONTEXT] = F.concat_ws(" / ", *(F.coalesce(part, F.lit("?")) for part in parts))
    return columns


def with_computed_once(rows: DataFrame, columns: dict[str, Column]) -> DataFrame:
    """Add columns so that Spark computes each only once for a row.

    Spark would copy a plain column's expression into every filter and column that uses it. It does
    not copy one that it takes for nondeterministic, so each is wrapped in such a condition.
    """
    always_true = F.spark_partition_id() >= 0
    return rows.withColumns({name: F.when(always_true, value) for name, value in columns.items()})


def content_hash(names: Iterable[str]) -> Column:
    """Return a hash of a row's values in the columns `names`.

    It is the same whether a column is null or absent, and differs if a value moves to another
    column.
    """
    parts = (
        part
        for name in names
        for part in (F.when(F.col(name).isNotNull(), zlib.crc32(name.encode())), F.col(name))
    )
    return F.xxhash64(F.lit(0), *parts)


def day_of(log: Log, run_date: date) -> Column:
    """Return each row's `event_date`, which is null if its time is unreadable or implausible.

    A log with no time is split by a hash of each row: test rows fall on `run_date`, and the rest on
    the day before.
    """
    if log.time:
        return F.when(is_plausible(F.col("event_time")), F.to_date("event_time"))
    copy_number = F.row_number().over(Window.partitionBy(FILE, "_context").orderBy("label"))
    draw = F.pmod(F.xxhash64("_context", copy_number), F.lit(10**6)) / 10**6
    is_drawn = draw < (log.uniform_test_share if log.uniform else log.test_share)
    is_test = is_drawn & F.col("uniform") if log.uniform else is_drawn
    return F.when(is_test, run_date).otherwise(run_date - timedelta(1))
