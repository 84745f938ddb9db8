"""How the columns of users' files are named in our tables."""

import re
import unicodedata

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
