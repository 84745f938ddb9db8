"""Finds which of a log's columns play which roles, such as the user or the label.

A column's name proposes it for a role, and its values must agree.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from pipelines.io.names import mentioned_columns, slug
from pipelines.io.sources.roles import IS_NAME
from pipelines.runtime.errors import DibError, suggest
from pipelines.tools.onboarding.sample import NEARLY_ALL, Sample

USERS = "customer visitor member viewer shopper account client reader listener person buyer player"
ITEMS = "product video movie article ad sku song track content listing news book post offer"
ITEMS += " creative asin doc document job story film game recipe hotel"
SHOWN = "event impression request server shown served view log display exposure"
REQUESTS = "request req slate pageview serp ranking auction search"
MAX_REQUEST_ROWS = 1000


def with_endings(stems: str, *endings: str) -> list[str]:
    """Return each of the space-separated stems, both bare and with each ending."""
    return [stem + ending for stem in stems.split() for ending in ("", *endings)]


def id_names(stems: str) -> list[str]:
    """Return the names that an id column may have for these stems, such as `user` and `userid`."""
    return with_endings(stems, "id", "no", "nr", "key", "code", "number", "uuid", "hash", "idx")


# The usual column names for each role, without underscores. An earlier group wins over a later one.
NAMES: dict[str, list[list[str]]] = {
    "user": [[*id_names("user"), "uid"], id_names(USERS)],
    "item": [
        [*id_names("item"), "iid"],
        id_names(ITEMS),
        [f"{name}s" for name in id_names(f"item {ITEMS}")],
    ],
    "label": [
        [*with_endings("click isclick wasclick hasclick didclick", "ed", "s", "flag"), "clk"],
        with_endings("label target y reward response outcome"),
    ],
    "time": [
        with_endings("timestamp time ts datetime", "ms", "us", "utc", "s"),
        [
            word
            for stem in SHOWN.split()
            for word in with_endings(stem, "time", "ts", "at", "timestamp")
        ],
        with_endings("date day dt eventdate createdat hour"),
    ],
    "position": [
        with_endings("position pos slot", "index", "idx", "id", "no"),
        with_endings(
            "rank displayrank displayposition itemposition adposition bannerpos listposition"
        ),
    ],
    "propensity": [
        with_endings("propensity propensityscore pscore loggingprob actionprob showprob")
    ],
    "uniform": [with_endings("uniform isuniform random israndom israndomized israndomised isrand")],
    "shuffled": [with_endings("shuffled isshuffled shuffle isshuffle")],
    "request": [[stem + end for stem in REQUESTS.split() for end in ("id", "uuid", "key")]],
    "ranker_score": [
        with_endings("rankerscore rankingscore rankscore modelscore predictedctr pctr")
    ],
}
HINTS = ("shuffled", "request", "ranker_score")  # where several columns fit, none is proposed
CONTEXTS = re.compile(
    "(^|_)(surface|device|platform|placement|layout|widget|module|shelf|tab|page_?type)(_?(id|type|name))?$"
)
RATINGS = with_endings("rating stars starrating overall")
TIME_WORDS = re.compile("time|date|(^|_)(ts|dt|at|day|hour|when|epoch|created)($|_)")
CLOCK = "[[','][' ']H:mm[:ss[.SSSSSS]][' 'XXX]]"
DATES = (
    *(
        mark.join([*order, year])
        for mark in "/.-"
        for order in ("dM", "Md")
        for year in ("yyyy", "yy")
    ),
    *("d MMM yyyy", "d-MMM-yyyy", "d-MMM-yy", "d MMMM yyyy", "MMM d, yyyy", "MMMM d, yyyy"),
)
STAMPS = ("yyMMddHH", "yyyyMMddHH", "yyyyMMddHHmm", "yyMMddHHmmss")
PATTERNS = [*(date + clock for date in DATES for clock in (CLOCK, " h:mm[:ss] a")), *STAMPS]


class Roles(NamedTuple):
    """The roles that were found in a sample of the log."""

    config: dict[str, str]  # the keys under `log`
    notes: dict[str, str]  # remarks for the user, by role
    label: pd.Series | None  # the labels of the sampled rows, if they could be computed
    days: pd.Series  # the number of sampled rows on each day, in UTC


def header_names() -> set[str]:
    """Return the slugs by which a CSV header is recognised.

    They are the usual names of all roles, each also with an underscore at any one place.
    """
    names = [*RATINGS, *(name for groups in NAMES.values() for group in groups for name in group)]
    return {f"{name[:cut]}_{name[cut:]}".strip("_") for name in names for cut in range(len(name))}


def named(role: str, names: Sequence[str]) -> list[str]:
    """Return the `names` that are usual for the role, from the first group in `NAMES` with any."""
    groups = ([name for name in names if name.replace("_", "") in group] for group in NAMES[role])
    return next(filter(None, groups), [])


def values_fit_role(sample: Sample, role: str, name: str) -> bool:
    """Return whether the column's sampled values are plausible for the role."""
    values = sample.read(name, "number").dropna()
    match role:
        case "label":
            return sample.holds(name, "flag") or (
                sample.holds(name, "number") and values.min() == 0
            )
        case "uniform" | "shuffled":
            return sample.holds(name, "flag") and sample.read(name, "flag").nunique() == 2
        case "position":
            return (
                sample.holds(name, "number")
                and ((values % 1 == 0) & (values >= 0)).mean() > NEARLY_ALL
            )
        case "request":  # a request id has many values, unlike a code
            return len(sample.text) / MAX_REQUEST_ROWS < sample.text[name].nunique()
        case "ranker_score":
            return sample.holds(name, "number") and values.nunique() > 1
        case "propensity":
            return (
                sample.holds(name, "number") and values.between(0, 1, "right").mean() > NEARLY_ALL
            )
    return bool(sample.text[name].count())


def ambiguity_error(role: str, candidates: Sequence[str]) -> DibError:
    """Return the error that lists a role's candidate columns and asks the user to name one."""
    listed = ", ".join(candidates[:15]) + ", ..." * (len(candidates) > 15)
    return DibError(f"the {role} could be {listed}; name it with --{role}")


def find_roles(sample: Sample, role_flags: Mapping[str, str]) -> Roles:
    """Choose a column or an expression for each role, from the user's flags or by guessing.

    In `role_flags`, `none` means that the log has no such column. All roles that cannot be decided
    are named in one error.
    """
    config, problems = {}, []
    for role in NAMES:
        try:
            config[role] = (
                parse_role_flag(sample, role, role_flags[role])
                if role in role_flags
                else find_column(sample, role)
            )
        except DibError as error:
            problems.append(str(error))
    notes, days = {}, pd.Series(dtype=int)
    if time := config.get("time"):
        try:
            config["time_format"], times = read_times(sample, time, role_flags.get("time_format"))
            days = pd.to_datetime(times.dropna(), unit="s").dt.date.value_counts().sort_index()
        except DibError as error:
            problems.append(str(error))
    if problems:
        header_is_data = all(re.search(r"^\d|^unnamed", name) for name in sample.names[:2])
        raise DibError(
            ". Also, ".join(problems) + ". With no header, give --columns" * header_is_data
        )
    if len(days) == 1 and sample.is_whole:
        notes["time"] = f"{config.pop('time')} has a single day, so the rows are split by share"
        config["time_format"], days = "", days[:0]
    config["label"], label = as_label(sample, config["label"])
    return Roles({key: value for key, value in config.items() if value}, notes, label, days)


def parse_role_flag(sample: Sample, role: str, value: str) -> str:
    """Return the config value for a role's flag: a column's slug, an expression, or "" for `none`.

    Refuse a value that mentions no column of the sample, unless it is `true`.
    """
    if value.lower() == "none" and role not in ("item", "label"):
        return ""
    if slug(value) in sample.names and IS_NAME.fullmatch(value):
        return slug(value)
    if value.lower() != "true" and not mentioned_columns(value).intersection(sample.names):
        raise DibError(f"--{role}: there is no {value!r}; {suggest(slug(value), sample.names)}")
    return value


def find_column(sample: Sample, role: str) -> str:
    """Return the column whose name and values fit the role, or "" if there is none.

    Refuse if the item or the label is missing, or if several columns fit a role not in `HINTS`.
    """
    if role == "time":
        return find_time(sample)
    candidates = named(
        role,
        [
            name
            for name in sample.names
            if named(role, [name]) and values_fit_role(sample, role, name)
        ],
    )
    if role == "label" and not candidates:
        candidates = [
            n for n in sample.names if n.replace("_", "") in RATINGS and sample.holds(n, "number")
        ]
    if len(candidates) > 1 and role in HINTS:
        return ""
    if len(candidates) > 1:
        raise ambiguity_error(role, candidates)
    if role == "label" and not candidates:
        if flags := [name for name in sample.names if sample.holds(name, "flag")]:
            raise ambiguity_error(role, flags)
        raise DibError(
            "no column holds labels; give --label, or --label true if all rows are clicks"
        )
    if role == "item" and not candidates:
        raise ambiguity_error(role, sorted(sample.names, key=lambda name: not name.endswith("id")))
    return candidates[0] if candidates else ""


def is_time(sample: Sample, name: str) -> bool:
    """Return whether the column holds times. A numeric column must also be named like a time."""
    is_named = bool(TIME_WORDS.search(sample.words(name)))
    if sample.holds(name, "number"):
        stamp = r"(20)?\d\d[01]\d[0-3]\d[0-2]\d([0-5]\d){0,2}"
        is_stamp = sample.text[name].str.fullmatch(stamp, na=True).all()
        return is_named and (sample.holds(name, "time") or is_stamp)
    is_dated = sample.text[name].dropna().str.match(r"\w{1,9}[-/. ]\w{1,9},?[-/. ]\d\d(\d\d)?\b")
    return sample.holds(name, "time") or (is_named and is_dated.mean() > NEARLY_ALL)


def find_time(sample: Sample) -> str:
    """Return the column that holds the event's time, or "" if none does. Refuse if several may."""
    filled = [name for name in sample.names if sample.text[name].notna().mean() > NEARLY_ALL]
    candidates = [name for name in filled if is_time(sample, name)]
    named_like_time = [name for name in filled if name.replace("_", "") in NAMES["time"][0]]
    if len(candidates := named("time", candidates) or candidates or named_like_time) > 1:
        raise ambiguity_error("time", candidates)
    return candidates[0] if candidates else ""


def read_times(sample: Sample, name: str, pattern: str | None) -> tuple[str, pd.Series]:
    """Return the time column's Spark pattern ("" if it needs none), and its epoch seconds.

    Without a `pattern`, the usual ones are tried. Refuse times that no pattern reads, or whose day
    and month could be swapped. If `name` is an expression, no times are returned.
    """
    if name not in sample.names:
        return pattern or "", pd.Series(dtype=float)
    if not pattern and sample.holds(name, "time"):
        return "", sample.read(name, "time")
    parsed, texts = (
        sample.times(name, [pattern] if pattern else PATTERNS),
        sample.text[name].dropna(),
    )
    counts, description = parsed.count(), f"{name} has times like {next(iter(texts), '')!r:.60}"
    if counts.max() <= NEARLY_ALL * len(texts):
        raise DibError(
            f"{description}; give their Spark pattern with --time-format, as dd/MM/yyyy HH:mm, "
            "or give --time an expression, or none"
        )
    first, *others = counts.index[counts == counts.max()]
    if not all(parsed[first].equals(parsed[other]) for other in others):
        raise DibError(
            f"{description}, whose day and month could be swapped; "
            f'give --time-format "{first}" or "{others[-1]}"'
        )
    return first, parsed[first]


def as_label(sample: Sample, role: str) -> tuple[str, pd.Series | None]:
    """Return the expression for `log.label`, and the labels that it gives the sampled rows.

    `role` is the label's column or expression. A flag is used as it is. A count is a click if it is
    above 0, and a rating if it is in the top two fifths of its scale.
    """
    if role not in sample.names:
        return role, sample.evaluate(role)
    values = sample.read(role, "number")
    if sample.holds(role, "flag") and not values.max() > 1:
        return role, sample.read(role, "flag")
    if not sample.holds(role, "number"):
        examples = sample.text[role].value_counts().index[:5].tolist()
        raise DibError(
            f"{role} has values like {examples!r:.100}; give --label \"{role} = 'VALUE'\""
        )
    threshold = round(0.6 * values.max()) if role.replace("_", "") in RATINGS else 0
    if values.min() > threshold and not threshold:
        span = f"{values.min():g} to {values.max():g}"
        raise DibError(f'{role} runs from {span}; say which are clicks, as --label "{role} > 3"')
    name = sample.spellings.get(role, role)
    column = name if name.isascii() and name.isidentifier() else f"`{name.replace('`', '``')}`"
    return f"{column} > {threshold}", (values > threshold).astype(float)
