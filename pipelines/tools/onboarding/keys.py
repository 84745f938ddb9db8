"""How a dimension joins the log."""

from collections.abc import Mapping
from pathlib import PurePosixPath

import pandas as pd

from pipelines.io.names import slug
from pipelines.runtime.errors import DibError, suggest
from pipelines.tools.onboarding.roles import is_time, named
from pipelines.tools.onboarding.sample import Sample

OVERLAP = 0.5  # the share of the log's values that a key with another name must have


def stem(path: str) -> str:
    return slug(PurePosixPath(path).name.partition(".")[0]) or "dimension"


def find_key(
    sample: Sample, joinable: Mapping[str, pd.Series], roles: Mapping[str, str], given: str | None
) -> dict[str, str]:
    """The dimension's keys in the config. `joinable` has the ids in each column of the log and of
    earlier dimensions. `given` reads `key`, or `key=log_key`."""
    key, log_key = given_key(sample, joinable, given) if given else guess(sample, joinable, roles)
    found = {"key": key} | ({"log_key": log_key} if log_key != key else {})
    rows = sample.text.assign(**{key: sample.read(key, "id")}).dropna(subset=key)
    rows = rows.drop(
        columns=[name for name in rows if name.startswith("unnamed")]
    ).drop_duplicates()
    if not (repeated := rows[key][rows[key].duplicated()]).empty:
        dates = [n for n in rows if is_time(sample, n) and not rows.duplicated([key, n]).any()]
        if not dates:
            raise DibError(
                f"{sample.path} has rows that disagree for {key} {repeated.iloc[0]!r:.60}; keep "
                "one row for each key, or name another with --key"
            )
        found["valid_from" if "from" in dates[0] else "snapshot_date"] = dates[0]
    return found


def given_key(sample: Sample, joinable: Mapping[str, pd.Series], given: str) -> tuple[str, str]:
    key, _, log_key = map(slug, given.partition("="))
    for name, known in ((key, sample.names), (log_key or key, list(joinable))):
        if name not in known:
            raise DibError(f"--key {given}: there is no column {name!r}; {suggest(name, known)}")
    return key, log_key or key


def guess(
    sample: Sample, joinable: Mapping[str, pd.Series], roles: Mapping[str, str]
) -> tuple[str, str]:
    """Names decide before values do, since any two columns of small numbers overlap."""
    names = [name for name in sample.names if not name.startswith("unnamed")]
    ids = {name: sample.read(name, "id").dropna() for name in names}
    unique = [name for name in names if len(ids[name]) and ids[name].is_unique]
    for_roles = [
        (name, column)
        for role in ("user", "item")
        if (column := roles.get(role, "")) in joinable
        for name in names
        if name == column or named(role, [name])
    ]
    thing = stem(sample.path).removesuffix("s")
    by_name = [(name, name) for name in unique if name in joinable and name != "id"]
    by_file = [
        ("id", n) for n in joinable if "id" in names and n.removesuffix("id").strip("_") == thing
    ]
    by_values = [
        (name, column)
        for name in unique
        for column, theirs in joinable.items()
        if theirs.nunique() > 1 and theirs.drop_duplicates().isin(ids[name]).mean() > OVERLAP
    ]
    sure = [pair for pair in for_roles if pair[0] in unique]
    same = [pair for pair in sure if pair[0] == pair[1]]
    found = same or sure or by_name or by_file or for_roles or by_values
    if len(found) == 1:
        return found[0]
    could = ", ".join(map("=".join, found[:8])) or f"{', '.join(unique[:8]) or 'any column'}"
    raise DibError(
        f"the key of {sample.path} could be {could}; give --key COLUMN=LOG_COLUMN, "
        "once for each dimension"
    )
