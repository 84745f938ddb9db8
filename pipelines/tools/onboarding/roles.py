"""Which of a log's columns play the roles. A name proposes a column, and its values must agree."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from pipelines.io.names import mentioned, slug
from pipelines.io.sources.roles import IS_NAME
from pipelines.runtime.errors import DibError, suggest
from pipelines.tools.onboarding.sample import MOSTLY, Sample

USERS = "customer visitor member viewer shopper account client reader listener person buyer player"
ITEMS = "product video movie article ad sku song track content listing news book post offer"
ITEMS += " creative asin doc document job story film game recipe hotel"
SHOWN = "event impression request server shown served view log display exposure"
REQUESTS = "request req slate pageview serp ranking auction search"
MOST_REQUEST_ROWS = 1000


def spelled(stems: str, *endings: str) -> list[str]:
    return [stem + ending for stem in stems.split() for ending in ("", *endings)]


def ids(stems: str) -> list[str]:
    return spelled(stems, "id", "no", "nr", "key", "code", "number", "uuid", "hash", "idx")


# Without underscores. An earlier group wins over a later one.
NAMES: dict[str, list[list[str]]] = {
    "user": [[*ids("user"), "uid"], ids(USERS)],
    "item": [[*ids("item"), "iid"], ids(ITEMS), [f"{name}s" for name in ids(f"item {ITEMS}")]],
    "label": [
        [*spelled("click isclick wasclick hasclick didclick", "ed", "s", "flag"), "clk"],
        spelled("label target y reward response outcome"),
    ],
    "time": [
        spelled("timestamp time ts datetime", "ms", "us", "utc", "s"),
        [word for stem in SHOWN.split() for word in spelled(stem, "time", "ts", "at", "timestamp")],
        spelled("date day dt eventdate createdat hour"),
    ],
    "position": [
        spelled("position pos slot", "index", "idx", "id", "no"),
        spelled("rank displayrank displayposition itemposition adposition bannerpos listposition"),
    ],
    "propensity": [spelled("propensity propensityscore pscore loggingprob actionprob showprob")],
    "uniform": [spelled("uniform isuniform random israndom israndomized israndomised isrand")],
    "shuffled": [spelled("shuffled isshuffled shuffle isshuffle")],
    "request": [[stem + end for stem in REQUESTS.split() for end in ("id", "uuid", "key")]],
    "ranker_score": [spelled("rankerscore rankingscore rankscore modelscore predictedctr pctr")],
}
HINTS = ("shuffled", "request", "ranker_score")  # where several columns fit, none is proposed
CONTEXTS = re.compile(
    "(^|_)(surface|device|platform|placement|layout|widget|module|shelf|tab|page_?type)(_?(id|type|name))?$"
)
RATINGS = spelled("rating stars starrating overall")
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
    config: dict[str, str]  # the keys under `log`
    notes: dict[str, str]  # on some of them
    label: pd.Series | None  # of the sampled rows
    days: pd.Series  # the sample's rows by day, in UTC


def header_names() -> set[str]:
    """Slugs that mark a header: each name, with or without an underscore in it."""
    names = [*RATINGS, *(name for groups in NAMES.values() for group in groups for name in group)]
    return {f"{name[:cut]}_{name[cut:]}".strip("_") for name in names for cut in range(len(name))}


def named(role: str, names: Sequence[str]) -> list[str]:
    """Those in the first of the role's groups that has any."""
    groups = ([name for name in names if name.replace("_", "") in group] for group in NAMES[role])
    return next(filter(None, groups), [])


def fits(sample: Sample, role: str, name: str) -> bool:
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
                sample.holds(name, "number") and ((values % 1 == 0) & (values >= 0)).mean() > MOSTLY
            )
        case "request":  # it groups rows, and yet is no code of a few values
            return len(sample.text) / MOST_REQUEST_ROWS < sample.text[name].nunique()
        case "ranker_score":
            return sample.holds(name, "number") and values.nunique() > 1
        case "propensity":
            return sample.holds(name, "number") and values.between(0, 1, "right").mean() > MOSTLY
    return bool(sample.text[name].count())


def undecided(role: str, candidates: Sequence[str]) -> DibError:
    listed = ", ".join(candidates[:15]) + ", ..." * (len(candidates) > 15)
    return DibError(f"the {role} could be {listed}; name it with --{role}")


def find_roles(sample: Sample, given: Mapping[str, str]) -> Roles:
    """`given` holds the flags, where `none` means that the log has no such column. All that is
    left undecided is named in one error."""
    config, problems = {}, []
    for role in NAMES:
        try:
            config[role] = (
                given_role(sample, role, given[role]) if role in given else find(sample, role)
            )
        except DibError as error:
            problems.append(str(error))
    notes, days = {}, pd.Series(dtype=int)
    if time := config.get("time"):
        try:
            config["time_format"], times = read_times(sample, time, given.get("time_format"))
            days = pd.to_datetime(times.dropna(), unit="s").dt.date.value_counts().sort_index()
        except DibError as error:
            problems.append(str(error))
    if problems:
        is_data = all(re.search(r"^\d|^unnamed", name) for name in sample.names[:2])
        raise DibError(". Also, ".join(problems) + ". With no header, give --columns" * is_data)
    if len(days) == 1 and sample.is_whole:
        notes["time"] = f"{config.pop('time')} has a single day, so the rows are split by share"
        config["time_format"], days = "", days[:0]
    config["label"], label = as_label(sample, config["label"])
    return Roles({key: value for key, value in config.items() if value}, notes, label, days)


def given_role(sample: Sample, role: str, value: str) -> str:
    if value.lower() == "none" and role not in ("item", "label"):
        return ""
    if slug(value) in sample.names and IS_NAME.fullmatch(value):
        return slug(value)
    if value.lower() != "true" and not mentioned(value).intersection(sample.names):
        raise DibError(f"--{role}: there is no {value!r}; {suggest(slug(value), sample.names)}")
    return value


def find(sample: Sample, role: str) -> str:
    if role == "time":
        return find_time(sample)
    found = named(
        role, [name for name in sample.names if named(role, [name]) and fits(sample, role, name)]
    )
    if role == "label" and not found:
        found = [
            n for n in sample.names if n.replace("_", "") in RATINGS and sample.holds(n, "number")
        ]
    if len(found) > 1 and role in HINTS:
        return ""
    if len(found) > 1:
        raise undecided(role, found)
    if role == "label" and not found:
        if flags := [name for name in sample.names if sample.holds(name, "flag")]:
            raise undecided(role, flags)
        raise DibError(
            "no column holds labels; give --label, or --label true if all rows are clicks"
        )
    if role == "item" and not found:
        raise undecided(role, sorted(sample.names, key=lambda name: not name.endswith("id")))
    return found[0] if found else ""


def is_time(sample: Sample, name: str) -> bool:
    """A number is one only if its name says so."""
    is_named = bool(TIME_WORDS.search(sample.words(name)))
    if sample.holds(name, "number"):
        stamp = r"(20)?\d\d[01]\d[0-3]\d[0-2]\d([0-5]\d){0,2}"
        is_stamp = sample.text[name].str.fullmatch(stamp, na=True).all()
        return is_named and (sample.holds(name, "time") or is_stamp)
    is_dated = sample.text[name].dropna().str.match(r"\w{1,9}[-/. ]\w{1,9},?[-/. ]\d\d(\d\d)?\b")
    return sample.holds(name, "time") or (is_named and is_dated.mean() > MOSTLY)


def find_time(sample: Sample) -> str:
    filled = [name for name in sample.names if sample.text[name].notna().mean() > MOSTLY]
    found = [name for name in filled if is_time(sample, name)]
    unreadable = [name for name in filled if name.replace("_", "") in NAMES["time"][0]]
    if len(found := named("time", found) or found or unreadable) > 1:
        raise undecided("time", found)
    return found[0] if found else ""


def read_times(sample: Sample, name: str, pattern: str | None) -> tuple[str, pd.Series]:
    """The pattern, if the column needs one, and its epoch seconds."""
    if name not in sample.names:
        return pattern or "", pd.Series(dtype=float)
    if not pattern and sample.holds(name, "time"):
        return "", sample.read(name, "time")
    read, example = (
        sample.times(name, [pattern] if pattern else PATTERNS),
        sample.text[name].dropna(),
    )
    counts, shown = read.count(), f"{name} has times like {next(iter(example), '')!r:.60}"
    if counts.max() <= MOSTLY * len(example):
        raise DibError(
            f"{shown}; give their Spark pattern with --time-format, as dd/MM/yyyy HH:mm, "
            "or give --time an expression, or none"
        )
    first, *others = counts.index[counts == counts.max()]
    if not all(read[first].equals(read[other]) for other in others):
        raise DibError(
            f"{shown}, whose day and month could be swapped; "
            f'give --time-format "{first}" or "{others[-1]}"'
        )
    return first, read[first]


def as_label(sample: Sample, role: str) -> tuple[str, pd.Series | None]:
    """A count is a click above 0, and a rating in the top two fifths of its scale."""
    if role not in sample.names:
        return role, sample.evaluate(role)
    values = sample.read(role, "number")
    if sample.holds(role, "flag") and not values.max() > 1:
        return role, sample.read(role, "flag")
    if not sample.holds(role, "number"):
        kinds = sample.text[role].value_counts().index[:5].tolist()
        raise DibError(f"{role} has values like {kinds!r:.100}; give --label \"{role} = 'VALUE'\"")
    least = round(0.6 * values.max()) if role.replace("_", "") in RATINGS else 0
    if values.min() > least and not least:
        span = f"{values.min():g} to {values.max():g}"
        raise DibError(f'{role} runs from {span}; say which are clicks, as --label "{role} > 3"')
    name = sample.spellings.get(role, role)
    column = name if name.isascii() and name.isidentifier() else f"`{name.replace('`', '``')}`"
    return f"{column} > {least}", (values > least).astype(float)
