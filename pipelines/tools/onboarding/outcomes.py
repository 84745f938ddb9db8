"""Propose `outcomes` from the columns of the log that look like such."""

import re
from collections.abc import Sequence

import pandas as pd

from dib_model.batch import CLICK
from pipelines.stages.outcomes.settings import MAX_OUTCOMES
from pipelines.tools.onboarding.fields import SCORES
from pipelines.tools.onboarding.sample import NEARLY_ALL, Sample

LEAST_ROWS = 10


def find_outcomes(
    log: Sample, names: Sequence[str], label: pd.Series | None
) -> dict[str, dict[str, str]]:
    """Return an outcome's settings for each of these columns that is a flag or an amount.

    Each comes after the rarest flag that nearly all of its rows have, if there is one.
    """
    happened, amounts = {}, set()
    for name in (name for name in names if not SCORES.fullmatch(name)):
        is_flag = log.holds(name, "flag") and log.read(name, "number").dropna().isin([0, 1]).all()
        values = log.read(name, "flag" if is_flag else "number")
        is_usable = is_flag or (log.holds(name, "number") and values.min() >= 0)
        if is_usable and (values > 0).sum() >= LEAST_ROWS:
            happened[name] = values > 0
            amounts |= set() if is_flag else {name}
    flags = {CLICK: label == 1} if label is not None else {}
    outcomes: dict[str, dict[str, str]] = {}
    for name in sorted(happened, key=lambda n: (n in amounts, -happened[n].sum()))[:MAX_OUTCOMES]:
        own = happened[name]
        implied = [other for other, rows in flags.items() if rows[own].mean() > NEARLY_ALL]
        settings = {"value": name} | ({"kind": "amount"} if name in amounts else {})
        if implied:
            settings["after"] = min(reversed(implied), key=lambda other: flags[other].sum())
        title = name.removeprefix("is_")
        if not re.fullmatch("[a-z][a-z0-9_]*", title) or title in {CLICK, *outcomes}:
            title = f"outcome{len(outcomes) + 1}"
        outcomes[title] = settings
        flags |= {} if name in amounts else {title: own}
    return outcomes
