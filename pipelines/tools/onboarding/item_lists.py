"""A sample of a log that has a list of items in each row, as ingest will see it."""

import json
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from pipelines.io.names import slug
from pipelines.tools.onboarding.roles import named
from pipelines.tools.onboarding.sample import SAMPLE_ROWS, Sample, with_text

PER_ITEM_ROLES = ("label", "position", "propensity", "ranker_score", "uniform")


def listed(text: str | None) -> list[str] | None:
    if text and text.startswith("["):
        with suppress(ValueError):
            return [str(value) for value in json.loads(text.replace("'", '"'))]
    return None


def one_row_per_item(sample: Sample, given: Mapping[str, str]) -> Sample:
    """Spread the lists of items over rows, with the lists that are named like other roles. A
    sample of single items is returned as it is."""

    def list_columns(role: str) -> list[str]:
        names = [slug(given[role])] if role in given else sample.names
        fitting = (n for n in names if role in given or named(role, [n, n.removesuffix("s")]))
        return [n for n in fitting if n in sample.names and sample.text[n].map(listed).count()]

    if len(items := list_columns("item")) != 1:
        return sample
    rows = sample.text.assign(**{items[0]: sample.text[items[0]].map(listed)}).dropna(subset=items)
    others = {name for role in PER_ITEM_ROLES for name in list_columns(role)}
    for name in others:
        rows[name] = list(map(for_each, rows[items[0]], rows[name].map(listed), strict=True))
    spread = rows.explode([*items, *others]).dropna(subset=items).head(SAMPLE_ROWS)
    return with_text(sample, pd.DataFrame(spread).reset_index(drop=True))


def for_each(items: list[str], values: list[str] | None) -> list[str]:
    """A list of another length names the items that were clicked."""
    if values and len(values) == len(items):
        return values
    return [str(int(item in (values or ()))) for item in items]
