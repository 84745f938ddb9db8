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
    item: Text
    user: Text | None = None


class Popularity(Source):
    item: Text
    value: Text


@dataclass(frozen=True, kw_only=True)
class Recommend(Policy):
    k: int = bounded(20, ge=0, le=1000)
    """The length of a list, up to 1,000. 0 turns the stage off.."""

    exclude: Literal["shown", "clicked", "none"] = "clicked"
    """Leave out the items that the user `clicked` in the training window, or was `shown`, or
    `none`."""

    candidates: Candidates | None = None
    """A table with the file keys, `item`, and `user` if each user has their own."""

    popularity: Popularity | None = None
    """A table with the file keys, `item` and `value`."""
