"""Turns a sample with a list of items in each row into one row an item, as ingest does."""

import json
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from pipelines.io.names import slug
from pipelines.tools.onboarding.roles import named
from pipelines.tools.onboarding.sample import SAMPLE_ROWS, Sample, with_parsed_text

PER_ITEM_ROLES = ("label", "position", "propensity", "ranker_score", "uniform")


def parse_list(text: str | None) -> list[str] | None:
    """Return the elements of a list such as `['a', 'b']` as text, or None if it is no list."""
    if text and text.startswith("["):
        with suppress(ValueError):
            return [str(value) for value in json.loads(text.replace("'", '"'))]
    return None


def one_row_per_item(sample: Sample, role_flags: Mapping[str, str]) -> Sample:
    """Explode a sample's lists of items, so that each item has its own row.

    Lists that play other roles, such as labels or positions, are exploded with them. A sample of
    single items is returned as it is. `role_flags` has the columns that the user named for roles.
    """

    def list_columns(role: str) -> list[str]:
        """Return the columns that hold lists and that the user or their name gives this role."""
        names = [slug(role_flags[role])] if role in role_flags else sample.names
        fitting = (n for n in names if role in role_flags or named(role, [n, n.removesuffix("s")]))
        return [n for n in fitting if n in sample.names and sample.text[n].map(parse_list).count()]

    if len(items := list_columns("item")) != 1:
        return sample
    rows = sample.text.assign(**{items[0]: sample.text[items[0]].map(parse_list)}).dropna(
        subset=items
    )
    per_item_columns = {name for role in PER_ITEM_ROLES for name in list_columns(role)}
    for name in per_item_columns:
        rows[name] = list(
            map(values_per_item, rows[items[0]], rows[name].map(parse_list), strict=True)
        )
    exploded = rows.explode([*items, *per_item_columns]).dropna(subset=items).head(SAMPLE_ROWS)
    return with_parsed_text(sample, pd.DataFrame(exploded).reset_index(drop=True))


def values_per_item(items: list[str], values: list[str] | None) -> list[str]:
    """Return one value for each item: `values` itself, if it is as long as `items`.

    A list of another length is taken to name the clicked items, and becomes a 1 or 0 for each item.
    """
    if values and len(values) == len(items):
        return values
    return [str(int(item in (values or ()))) for item in items]
