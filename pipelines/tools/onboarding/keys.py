"""Finds the key by which a dimension joins the log."""

from collections.abc import Mapping
from pathlib import PurePosixPath

import pandas as pd

from pipelines.io.names import slug
from pipelines.runtime.errors import DibError, suggest
from pipelines.tools.onboarding.roles import is_time, named
from pipelines.tools.onboarding.sample import Sample

OVERLAP = 0.5  # the share of the log's values that a key with another name must have


def stem(path: str) -> str:
    """Return the slug of the last part of a table's name, or of a path without its extensions."""
    name = PurePosixPath(path).name.partition(".")[0] if "/" in path else path.rpartition(".")[2]
    return slug(name) or "dimension"


def find_key(
    sample: Sample,
    joinable: Mapping[str, pd.Series],
    roles: Mapping[str, str],
    key_flag: str | None,
) -> dict[str, str]:
    """Return the config entries that say how the sampled dimension joins the log.

    These are `key`, `log_key` if it differs, and `valid_from` or `snapshot_date` if a key has
    several rows that a date tells apart. `joinable` has the ids in each column of the log and of
    earlier dimensions. `key_flag` is the user's `--key`, which reads `key` or `key=log_key`.
    """
    key, log_key = (
        parse_key_flag(sample, joinable, key_flag)
        if key_flag
        else guess_key(sample, joinable, roles)
    )
    settings = {"key": key} | ({"log_key": log_key} if log_key != key else {})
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
        settings["valid_from" if "from" in dates[0] else "snapshot_date"] = dates[0]
    return settings


def parse_key_flag(
    sample: Sample, joinable: Mapping[str, pd.Series], key_flag: str
) -> tuple[str, str]:
    """Return the dimension's and the log's column that `--key` names. Refuse unknown columns."""
    key, _, log_key = map(slug, key_flag.partition("="))
    for name, columns in ((key, sample.names), (log_key or key, list(joinable))):
        if name not in columns:
            raise DibError(
                f"--key {key_flag}: there is no column {name!r}; {suggest(name, columns)}"
            )
    return key, log_key or key


def guess_key(
    sample: Sample, joinable: Mapping[str, pd.Series], roles: Mapping[str, str]
) -> tuple[str, str]:
    """Return the dimension's key column and the log's column that it joins, or refuse if unsure.

    Names decide before values do, since any two columns of small numbers overlap.
    """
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
    singular_stem = stem(sample.path).removesuffix("s")
    by_name = [(name, name) for name in unique if name in joinable and name != "id"]
    by_file = [
        ("id", n)
        for n in joinable
        if "id" in names and n.removesuffix("id").strip("_") == singular_stem
    ]
    by_values = [
        (name, column)
        for name in unique
        for column, log_ids in joinable.items()
        if log_ids.nunique() > 1 and log_ids.drop_duplicates().isin(ids[name]).mean() > OVERLAP
    ]
    unique_for_roles = [pair for pair in for_roles if pair[0] in unique]
    same_name = [pair for pair in unique_for_roles if pair[0] == pair[1]]
    candidates = same_name or unique_for_roles or by_name or by_file or for_roles or by_values
    if len(candidates) == 1:
        return candidates[0]
    choices = ", ".join(map("=".join, candidates[:8])) or f"{', '.join(unique[:8]) or 'any column'}"
    raise DibError(
        f"the key of {sample.path} could be {choices}; give --key COLUMN=LOG_COLUMN, "
        "once for each dimension"
    )
