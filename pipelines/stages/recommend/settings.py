"""The config's section `recommend`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from dib_model.bounds import bounded
from dib_model.settings import Policy
from pipelines.io.sources.settings import Source
from pipelines.runtime.settings import Options, Text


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

    objective: Text | None = None
    """Lists are ranked by this SQL expression over the scores and the item's columns, such as
    `score_purchase * price`. The default is `score`."""

    where: Text | None = None
    """Only the items that meet this SQL condition on their columns are listed."""

    context: Options = field(default_factory=dict, hash=False)
    """These columns of the log have these values for every user, such as `{surface: home}`."""

    caps: dict[Text, Annotated[int, Field(ge=1)]] = field(default_factory=dict, hash=False)
    """A list has at most so many items with one value of each column, such as `{seller: 2}`."""

    explore: float = bounded(0.0, ge=0, le=1)
    """Each place in a list gets a random item with this chance."""

    new: tuple[Literal["users", "items"], ...] = ("users", "items")
    """These are taken from the dimensions too, and not only from the training window."""

    min_recall: float = bounded(0.95, ge=0.5, le=1)
    """For a large catalogue, items are retrieved before they are scored. The lists then hold at
    least this share of the exact lists' items. A value of 1 scores every item."""

    candidates: Candidates | None = None
    """If set, only this table's items are recommended, instead of the training window's."""

    popularity: Popularity | None = None
    """If set, the items' popularity comes from this table instead of from the forecast."""

    def __post_init__(self) -> None:
        if self.caps and self.reranker == "xquad":
            raise ValueError("give `caps` or the re-ranker xquad, not both")
