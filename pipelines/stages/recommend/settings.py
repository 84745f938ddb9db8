"""The config's section `recommend`."""

from dataclasses import dataclass
from typing import Literal

from dib_model.bounds import bounded
from dib_model.settings import Policy
from pipelines.io.sources.settings import Source
from pipelines.runtime.settings import (
    Text,
)


class Candidates(Source):
    """A table of the items that may be recommended."""

    item: Text
    """This column holds the item's id."""

    user: Text | None = None
    """This column holds the user's id. Set it if each user has their own candidates."""


class Popularity(Source):
    """A table that gives each item's popularity."""

    item: Text
    """This column holds the item's id."""

    value: Text
    """This column holds the item's popularity, as a number of 0 or more."""


@dataclass(frozen=True, kw_only=True)
class Recommend(Policy):
    """The ranking policy, the length of the lists, and which items may be in them."""

    k: int = bounded(20, ge=0, le=1000)
    """Each list holds this many items, up to 1,000. A value of 0 turns the stage off."""

    exclude: Literal["shown", "clicked", "none"] = "clicked"
    """A list leaves out the items that the user `clicked` in the training window, or those that the
    user was `shown` in it. With `none`, it leaves out nothing."""

    min_recall: float = bounded(0.95, ge=0.5, le=1)
    """For a large catalogue, items are retrieved before they are scored. The lists then hold at
    least this share of the exact lists' items. A value of 1 scores every item."""

    candidates: Candidates | None = None
    """If set, only this table's items are recommended, instead of the training window's."""

    popularity: Popularity | None = None
    """If set, the items' popularity comes from this table instead of from the forecast."""
