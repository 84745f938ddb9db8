"""How the columns of users' files are named in our tables."""

import re
import unicodedata

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

EVENT_COLUMNS = (
    "event_date",
    "event_id",
    "event_time",
    "user_id",
    "item_id",
    "label",
    "click_time",
    "position",
    "propensity",
    "uniform",
)
# Event columns that a table has only once the config names their role. No slug has two underscores
# in a row, so they cannot clash with a log's own `request_id` or `context`.
REQUEST, CONTEXT, SHUFFLED, RANKER_SCORE = OPTIONAL_COLUMNS = (
    "dib__request",
    "dib__context",
    "dib__shuffled",
    "dib__ranker_score",
)
OPTIONAL_TYPES = dict(zip(OPTIONAL_COLUMNS, ("string", "string", "boolean", "double"), strict=True))


def event_columns(rows: DataFrame) -> list[str]:
    """Return `EVENT_COLUMNS`, followed by the optional event columns that `rows` has."""
    return [*EVENT_COLUMNS, *(name for name in OPTIONAL_COLUMNS if name in rows.columns)]


def optional(rows: DataFrame, name: str) -> Column:
    """Return the column `name`, one of `OPTIONAL_COLUMNS`, or a typed null if `rows` lacks it."""
    return F.col(name) if name in rows.columns else F.lit(None).cast(OPTIONAL_TYPES[name])


def slug(name: str) -> str:
    """Return the name in lower case with underscores, so `Ad Group.ID` gives `ad_group_id`.

    Any Delta reader accepts such a name, and letters of any script are kept. It never starts with
    an underscore, which leaves such names free for working columns.
    """
    letters = unicodedata.normalize("NFC", name).lower()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in letters)
    return "_".join(spaced.split())


def stored(name: str) -> str:
    """Return the name that a source's column has in the tables `events` and `features`.

    That is its slug, with `log_` in front if it could clash with one of `EVENT_COLUMNS`. So `label`
    becomes `log_label`, and `log_label` becomes `log_log_label`.
    """
    plain = slug(name)
    return f"log_{plain}" if re.sub("^(log_)+", "", plain) in EVENT_COLUMNS else plain


def mentioned_columns(role: str) -> set[str]:
    """Return the slugs of all words in a role that may be column names.

    A role is a column's name or a SQL expression. Quoted strings and function names are skipped.
    """
    code = re.sub(r"'[^']*'|\"[^\"]*\"", " ", role)
    words = re.findall(r"`[^`]+`|[^\W\d][\w.]*+(?!\s*\()", code)
    return set(map(slug, [role, *words]))
