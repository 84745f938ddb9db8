"""Give some places of a list random items, so that every item's chance of each place is known.

Each place is opened with the chance ε. The open places are then filled at random, without repeats,
from all the user's allowed items except those that stay in the list.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.stats import binom

from dib_serving.kinds.base import hashed


@lru_cache(maxsize=2**14)
def chances(share: float, length: int, pool: int) -> tuple[float, float, float]:
    """Return the chance that a place holds its own item, a certain other item of the ranked list,
    and a certain item from outside it. The user has `pool` allowed items."""

    def drawn(places: int) -> float:
        """Return the chance that `places` given places are open, and one draws a given item."""
        others = np.arange(length - places + 1)
        weights = binom.pmf(others, length - places, share)
        return share**places * float(weights @ (1 / (pool - length + places + others)))

    return 1 - share + drawn(1), drawn(2), drawn(1)


def explored(
    ranked: NDArray, barred: NDArray, item_count: int, share: float, rng: np.random.Generator
) -> tuple[NDArray, NDArray, NDArray]:
    """Return the items of one list, each one's propensity, and whether its place was opened.

    Items are numbers below `item_count`. Those that are `barred` are distinct, and never drawn.
    """
    is_open = rng.random(len(ranked)) < share
    own, moved, outside = chances(share, len(ranked), item_count - len(barred))
    items, propensity = ranked.copy(), np.full(len(ranked), own)
    if count := is_open.sum():
        taken = np.sort(np.concatenate([barred, ranked[~is_open]]))
        free = rng.choice(item_count - len(taken), count, replace=False)
        items[is_open] = free + np.searchsorted(taken - np.arange(len(taken)), free, side="right")
        is_from_list = (items[:, None] == ranked).any(1)
        propensity = np.where(items == ranked, own, np.where(is_from_list, moved, outside))
    return items, propensity, is_open


def explored_lists(
    users: pa.Array,
    lists: Sequence[NDArray],
    excluded: Sequence[NDArray],
    offered: Sequence[NDArray] | int,
    share: float,
    seed: int,
) -> Iterator[NDArray]:
    """Return the three results of `explored`, each for all the users' lists end to end.

    `offered` has each user's candidates, or else is the number of items, which are open to all.
    A user's draws depend only on their id and the seed.
    """
    hashes, places = hashed(users)
    parts = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))]
    for n in (n for n, ranked in enumerate(lists) if len(ranked)):
        rng = np.random.default_rng([seed, int(hashes.view(np.uint64)[places[n]])])
        if isinstance(offered, int):
            parts.append(explored(lists[n], excluded[n], offered, share, rng))
            continue
        pool = np.setdiff1d(offered[n], excluded[n])
        drawn, *others = explored(pool.searchsorted(lists[n]), pool[:0], len(pool), share, rng)
        parts.append((pool[drawn], others[0], others[1]))
    return map(np.concatenate, zip(*parts, strict=True))
