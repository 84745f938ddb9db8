"""The simulated users, items, ranker and clicks. Everything is a function of the seed."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

FIRST_DAY = date(2026, 3, 1)
BLOCK_USERS = 250  # users are simulated a block at a time, so that any number fit
SLATE, CANDIDATES, TASTES = 10, 30, 4
# With user and item, 100 fields. Of each side's, this many are categorical and numeric.
FIELDS = {"user": (32, 10), "item": (32, 10), "context": (12, 2)}
TELLING = 3  # of each kind, this many say something about relevance; the rest are noise
STREAMS = ("user", "item", "context", "meaning", "promotion", "slates")


class Side(NamedTuple):
    columns: dict[str, NDArray]
    appeal: NDArray  # [n], added to the logit of relevance
    taste: NDArray  # [n, TASTES], multiplied between user and item


def field_names(side: str) -> tuple[list[str], list[str]]:
    categorical, numeric = FIELDS[side]
    return [f"{side}_c{i}" for i in range(categorical)], [f"{side}_n{i}" for i in range(numeric)]


@dataclass(frozen=True)
class World:
    rows: int = 100_000
    days: int = 8
    seed: int = 0
    position_bias: float = 1.0  # attention falls as position to the minus this
    feedback: float = 0.5  # the ranker's weight on the log of yesterday's clicks
    conformity: float = 0.0  # the users' weight on it, in the logit of a click
    uniform_share: float = 0.1  # of slates, which show random items in random order

    @property
    def last_day(self) -> date:
        return FIRST_DAY + timedelta(self.days - 1)

    @property
    def blocks(self) -> int:
        return max(round(self.rows / (50 * BLOCK_USERS)), 1)

    @property
    def item_count(self) -> int:
        return min(max(round(self.rows**0.5), CANDIDATES), 100_000)

    def rng(self, stream: str, *indices: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, STREAMS.index(stream), *indices])

    def draw(self, side: str, count: int, rng: np.random.Generator, hidden: float) -> Side:
        """`hidden` is the spread of what no field but the id reveals."""
        meaning = self.rng("meaning", STREAMS.index(side))
        traits = rng.normal(0, hidden, (count, 1 + TASTES))
        categorical, numeric = field_names(side)
        columns: dict[str, NDArray] = {}
        for number, name in enumerate(categorical):
            levels = 4 + 3 * number
            columns[name] = (levels * rng.random(count) ** 1.5).astype(np.int32)
            if number < TELLING:
                traits += meaning.normal(0, 0.3, (levels, 1 + TASTES))[columns[name]]
        for number, name in enumerate(numeric):
            columns[name] = rng.normal(size=count).round(3)
            if number < TELLING:
                traits += np.tanh(columns[name])[:, None] * meaning.normal(0, 0.3, 1 + TASTES)
        return Side(columns, traits[:, 0], traits[:, 1:])

    def users(self, block: int) -> Side:
        return self.draw("user", BLOCK_USERS, self.rng("user", block), hidden=0.3)

    def items(self) -> Side:
        return self.draw("item", self.item_count, self.rng("item"), hidden=0.5)

    def user_table(self, block: int) -> pa.Table:
        ids = block * BLOCK_USERS + np.arange(BLOCK_USERS)
        return pa.table({"user_id": ids} | self.users(block).columns)

    def item_table(self) -> pa.Table:
        return pa.table({"item_id": np.arange(self.item_count)} | self.items().columns)

    def promotion(self, day: int) -> NDArray:
        """The ranker's liking for each item, for reasons of its own. It drifts from day to day."""
        steps = self.rng("promotion").normal(size=(day + 1, self.item_count))
        return 1.5 * steps[0] + 0.3 * steps[1:].sum(0)

    def impressions(self, day: int, block: int, yesterday: NDArray) -> pa.Table:
        """A block's slates on one day, given each item's clicks on the day before."""
        rng, users, items = self.rng("slates", day, block), self.users(block), self.items()
        count = max(round(self.rows / (SLATE * self.days * self.blocks)), 1)
        user = rng.integers(BLOCK_USERS, size=count)
        context = self.draw("context", count, rng, hidden=0)
        offered = np.stack([rng.choice(self.item_count, CANDIDATES, replace=False) for _ in user])
        match = np.einsum("st,sct->sc", users.taste[user], items.taste[offered])
        logit = (users.appeal[user] + context.appeal)[:, None] / 2 + items.appeal[offered] + match

        # The ranker knows a little of what users like, and chases its own past successes.
        boost = self.promotion(day) + self.feedback * np.log1p(yesterday)
        is_uniform = rng.random(count) < self.uniform_share
        liking = np.where(is_uniform[:, None], 0, 0.3 * logit + boost[offered])
        order = np.argsort(-liking - rng.gumbel(size=liking.shape), axis=1)[:, :SLATE]
        shown, liked = (np.take_along_axis(values, order, 1) for values in (offered, logit - 0.5))
        herd = self.conformity * (np.log1p(yesterday) - np.log1p(yesterday).mean())
        position = np.arange(1, SLATE + 1)
        clicked = rng.random(shown.shape) < expit(liked + herd[shown]) * position ** -float(
            self.position_bias
        )

        midnight = datetime.combine(FIRST_DAY + timedelta(day), time(), UTC)
        by_slate = context.columns | {
            "slate_id": (day * self.blocks + block) * count + np.arange(count),
            "time_ms": int(midnight.timestamp()) * 1000 + rng.integers(86_400_000, size=count),
            "user_id": block * BLOCK_USERS + user,
            "is_uniform": is_uniform,
        }
        return pa.table(
            {name: values.repeat(SLATE) for name, values in by_slate.items()}
            | {
                "item_id": shown.ravel(),
                "slot": np.tile(position, count),
                "click": clicked.ravel().astype(np.int32),
                "relevance": expit(liked).ravel(),
            }
        )

    def clicks_by_item(self, day: int, block: int, yesterday: NDArray) -> NDArray:
        shown = self.impressions(day, block, yesterday)
        return np.bincount(shown["item_id"], np.asarray(shown["click"]), self.item_count)
