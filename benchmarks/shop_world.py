"""A simulated shop whose true chances of a click and of a purchase are known for every pair."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

FIRST_DAY = pd.Timestamp("2026-03-01")
CATEGORIES = np.array(["boots", "lamps", "kettles", "scarves", "novels", "tents", "pens", "rugs"])
COLOURS = np.array(["Red", "Green", "Blue", "Black", "White"])
SLATE, CANDIDATES, TASTES, VECTOR_LENGTH = 10, 30, 4, 24
SEARCH_SHARE, UNIFORM_SHARE, NEW_SHARE = 0.2, 0.1, 0.2
MATCH = 2.0  # added to the logit of a click on an item of the category that was searched for


@dataclass(frozen=True)
class Shop:
    """The ranker knows something of what is clicked, promotes at random, and ignores purchases.

    An item's vector is a noisy image of what makes people click it. Dear items convert less, and
    orders come up to a week after their impression. New items are never shown.
    """

    rows: int = 300_000
    days: int = 15
    seed: int = 0

    @property
    def last_day(self) -> pd.Timestamp:
        return FIRST_DAY + pd.Timedelta(days=self.days - 1)

    @cached_property
    def user_traits(self) -> NDArray:
        """[users, 2 + TASTES]: how keen each is to click and to buy, and their tastes."""
        return np.random.default_rng([self.seed, 0]).normal(0, 0.6, (self.rows // 150, 2 + TASTES))

    @cached_property
    def item_traits(self) -> NDArray:
        """[items, 2 + TASTES], likewise."""
        count = max(round(self.rows**0.5), 2 * CANDIDATES)
        return np.random.default_rng([self.seed, 1]).normal(0, 0.7, (count, 2 + TASTES))

    @cached_property
    def items(self) -> pd.DataFrame:
        rng, count = np.random.default_rng([self.seed, 2]), len(self.item_traits)
        liked = np.delete(self.item_traits, 1, axis=1)
        vectors = liked @ rng.normal(size=(1 + TASTES, VECTOR_LENGTH))
        category = rng.choice(CATEGORIES, count)
        columns = {
            "sku": np.arange(count),
            "category": category,
            "title": pd.Series(rng.choice(COLOURS, count)) + " " + category + ", new-season",
            "seller": rng.integers(count // 10, size=count),
            "price": rng.lognormal(3.3, 0.7, count).round(2),
            "in_stock": rng.random(count) < 0.85,
            "embedding": list((vectors + rng.normal(0, 0.3, vectors.shape)).round(4)),
            "is_new": np.arange(count) >= (1 - NEW_SHARE) * count,
        }
        return pd.DataFrame(columns)

    def match(self, user: ArrayLike, item: ArrayLike) -> NDArray:
        return (
            self.user_traits[np.asarray(user), 2:] * self.item_traits[np.asarray(item), 2:]
        ).sum(-1)

    def click_logit(self, user: NDArray, item: NDArray) -> NDArray:
        """Of a click on an item that is looked at, outside a search."""
        return self.user_traits[user, 0] + self.item_traits[item, 0] + self.match(user, item) - 1

    def conversion(self, user: NDArray, item: NDArray) -> NDArray:
        """The chance of a purchase after a click."""
        dearness = np.log(self.items.price.to_numpy()[item]) - 3.3
        keenness = self.user_traits[user, 1] + self.item_traits[item, 1]
        return expit(keenness + 0.3 * self.match(user, item) - 0.5 * dearness - 2)

    def revenue(self, user: ArrayLike, item: ArrayLike) -> NDArray:
        """The expected revenue from an item that is looked at. One order in five is of two."""
        user, item = np.asarray(user, int), np.asarray(item, int)
        chance = expit(self.click_logit(user, item)) * self.conversion(user, item)
        return chance * 1.2 * self.items.price.to_numpy()[item]

    @cached_property
    def log(self) -> pd.DataFrame:
        """Every impression, with all that ever followed it."""
        rng, slates = np.random.default_rng([self.seed, 3]), self.rows // SLATE
        user = rng.integers(len(self.user_traits), size=(slates, 1))
        old_items = (~self.items.is_new).sum()
        item = rng.random((slates, old_items)).argpartition(CANDIDATES, axis=1)[:, :CANDIDATES]
        query = np.where(rng.random(slates) < SEARCH_SHARE, rng.choice(CATEGORIES, slates), "")
        is_match = self.items.category.to_numpy()[item] == query[:, None]
        logit = self.click_logit(user, item) + MATCH * is_match
        is_uniform = rng.random(slates) < UNIFORM_SHARE
        ranked = (0.7 * logit + rng.normal(size=old_items)[item]) * ~is_uniform[:, None]
        order = np.argsort(-ranked - rng.gumbel(size=ranked.shape), axis=1)[:, :SLATE]
        item, logit = (np.take_along_axis(values, order, 1) for values in (item, logit))
        slot = np.broadcast_to(np.arange(1, SLATE + 1), item.shape)
        clicked = rng.random(item.shape) < expit(logit) / slot
        bought = clicked & (rng.random(item.shape) < self.conversion(user, item))
        paid = bought * self.items.price.to_numpy()[item] * (1 + (rng.random(item.shape) < 0.2))
        time = FIRST_DAY + pd.to_timedelta(rng.integers(self.days * 86_400_000, size=slates), "ms")
        by_slate = {"time": time, "customer": user[:, 0], "query": query, "random": is_uniform}
        by_row = {"sku": item, "slot": slot, "clicked": clicked, "bought": bought, "paid": paid}
        log = pd.DataFrame(by_slate).iloc[np.arange(slates).repeat(SLATE)].reset_index(drop=True)
        log = log.assign(**{name: values.ravel() for name, values in by_row.items()})
        delay = pd.to_timedelta((7 * 86_400 * rng.random(len(log)) ** 2).round(), "s")
        return log.assign(ordered_at=(log.time + delay).where(log.bought))

    def write(self, folder: Path) -> None:
        """Write `views`, `orders` and `items` as they are when the last day ends."""
        folder.mkdir(parents=True, exist_ok=True)
        log, options = self.log, {"index": False, "coerce_timestamps": "us"}
        log.drop(columns=["bought", "paid", "ordered_at"]).to_parquet(
            folder / "views.parquet", **options
        )
        orders = log[log.ordered_at < self.last_day + pd.Timedelta(days=1)]
        orders[["ordered_at", "customer", "sku", "paid"]].to_csv(folder / "orders.csv", index=False)
        self.items.drop(columns="is_new").to_parquet(folder / "items.parquet", index=False)
