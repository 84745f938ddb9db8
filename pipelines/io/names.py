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
    """`EVENT_COLUMNS`, and those of the optional ones that `rows` have."""
    return [*EVENT_COLUMNS, *(name for name in OPTIONAL_COLUMNS if name in rows.columns)]


def optional(rows: DataFrame, name: str) -> Column:
    """One of `OPTIONAL_COLUMNS`, which is null if `rows` lack it."""
    return F.col(name) if name in rows.columns else F.lit(None).cast(OPTIONAL_TYPES[name])


def slug(name: str) -> str:
    """`Ad Group.ID` is `ad_group_id`: a name that any Delta reader takes, in any script.

    It never starts with an underscore, which leaves such names free for working columns.
    """
    letters = unicodedata.normalize("NFC", name).lower()
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in letters)
    return "_".join(spaced.split())


def stored(name: str) -> str:
    """A source column's name in `events` and `features`, out of the way of our own."""
    plain = slug(name)
    return f"log_{plain}" if re.sub("^(log_)+", "", plain) in EVENT_COLUMNS else plain


def mentioned(role: str) -> set[str]:
    """Slugs of whatever may be a column in a role, which is a column's name or an expression."""
    code = re.sub(r"'[^']*'|\"[^\"]*\"", " ", role)
    words = re.findall(r"`[^`]+`|[^\W\d][\w.]*+(?!\s*\()", code)
    return set(map(slug, [role, *words]))
