"""The simulated users, items, ranker and clicks. Everything is a function of the seed."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import expit

FIRST_DAY = date(2026, 3, 1)
BLOCK_USERS = 250  # users are simulated a block at a time, so that any number fit
# The items in a slate, the items that the ranker chooses them from, and a taste vector's length.
SLATE, CANDIDATES, TASTES = 10, 30, 4
POSITIONS = np.arange(1.0, SLATE + 1)
# Each entity's number of categorical and of numeric fields. With the two ids, they make 100.
FIELDS = {"user": (32, 10), "item": (32, 10), "context": (12, 2)}
INFORMATIVE_FIELDS = (
    3  # this many of an entity's fields of each kind affect relevance; the rest are noise
)
# Each surface's name, the attention at its top, and how much more steeply than usual that falls.
SURFACES = (("home", 1.0, 1.0), ("carousel", 0.6, 0.3), ("search", 0.9, 1.7))
# Each stream has its own random generator, so drawing more from one leaves the others unchanged.
STREAMS = ("user", "item", "context", "meaning", "promotion", "slates", "page", "shuffle")


class Entities(NamedTuple):
    """A batch of n simulated users, items or contexts, with their fields and hidden traits."""

    columns: dict[str, NDArray]
    appeal: NDArray  # [n], added to the logit of relevance
    taste: NDArray  # [n, TASTES], multiplied between user and item


def field_names(entity: str) -> tuple[list[str], list[str]]:
    """Return the names of an entity's categorical fields, and those of its numeric fields."""
    categorical, numeric = FIELDS[entity]
    return [f"{entity}_c{i}" for i in range(categorical)], [
        f"{entity}_n{i}" for i in range(numeric)
    ]


@dataclass(frozen=True)
class World:
    """The settings of a simulation, and the methods that generate its users, items and log."""

    rows: int = 100_000
    days: int = 8
    seed: int = 0
    position_bias: float = 1.0  # attention falls as position ** -position_bias
    skill: float = 0.3  # the ranker's weight on the logit of relevance
    promotions: float = 1.0  # the ranker's weight on promotions, which ignore relevance
    private: float = 0.0  # standard deviation of relevance that the ranker sees and the log lacks
    surfaces: int = 1  # attention differs between them, as `SURFACES` says
    trust: float = 0.0  # the chance of a click on the top place, whatever it holds
    leaving: float = 0.0  # the share of people who stop reading after a click
    feedback: float = 0.5  # the ranker's weight on the log of yesterday's clicks
    conformity: float = 0.0  # the weight of the log of yesterday's clicks in the logit of a click
    uniform_share: float = 0.1  # the share of slates that show random items in random order
    shuffled_share: float = 0.0  # the share of the other slates whose order is shuffled
    ends_at_random: bool = False  # whether every slate of the last day is uniform

    @property
    def last_day(self) -> date:
        return FIRST_DAY + timedelta(self.days - 1)

    @property
    def blocks(self) -> int:
        """Return the number of blocks of users that gives each user about 50 rows."""
        return max(round(self.rows / (50 * BLOCK_USERS)), 1)

    @property
    def item_count(self) -> int:
        return min(max(round(self.rows**0.5), CANDIDATES), 100_000)

    def rng(self, stream: str, *indices: int) -> np.random.Generator:
        """Return a fresh generator that depends only on the seed, the stream and the indices."""
        return np.random.default_rng([self.seed, STREAMS.index(stream), *indices])

    def draw(self, entity: str, count: int, rng: np.random.Generator, hidden: float) -> Entities:
        """Draw `count` users, items or contexts, with their fields and their traits.

        `hidden` is the standard deviation of the part of the traits that no field but the id
        reveals.
        """
        effects = self.rng("meaning", STREAMS.index(entity))
        traits = rng.normal(0, hidden, (count, 1 + TASTES))
        categorical, numeric = field_names(entity)
        columns: dict[str, NDArray] = {}
        for number, name in enumerate(categorical):
            levels = 4 + 3 * number
            columns[name] = (levels * rng.random(count) ** 1.5).astype(np.int32)
            if number < INFORMATIVE_FIELDS:
                traits += effects.normal(0, 0.3, (levels, 1 + TASTES))[columns[name]]
        for number, name in enumerate(numeric):
            columns[name] = rng.normal(size=count).round(3)
            if number < INFORMATIVE_FIELDS:
                traits += np.tanh(columns[name])[:, None] * effects.normal(0, 0.3, 1 + TASTES)
        return Entities(columns, traits[:, 0], traits[:, 1:])

    def users(self, block: int) -> Entities:
        return self.draw("user", BLOCK_USERS, self.rng("user", block), hidden=0.3)

    def items(self) -> Entities:
        return self.draw("item", self.item_count, self.rng("item"), hidden=0.5)

    def user_table(self, block: int) -> pa.Table:
        ids = block * BLOCK_USERS + np.arange(BLOCK_USERS)
        return pa.table({"user_id": ids} | self.users(block).columns)

    def item_table(self) -> pa.Table:
        return pa.table({"item_id": np.arange(self.item_count)} | self.items().columns)

    def promotion(self, day: int) -> NDArray:
        """Return the ranker's boost for each item, which ignores relevance and drifts daily."""
        steps = self.rng("promotion").normal(size=(day + 1, self.item_count))
        return 1.5 * steps[0] + 0.3 * steps[1:].sum(0)

    def impressions(self, day: int, block: int, yesterday: NDArray) -> pa.Table:
        """Return the log's rows for one block of users on one day, ten for each slate.

        `day` counts from 0, and `yesterday` has each item's clicks on the day before.
        """
        rng, users, items = self.rng("slates", day, block), self.users(block), self.items()
        count = max(round(self.rows / (SLATE * self.days * self.blocks)), 1)
        user = rng.integers(BLOCK_USERS, size=count)
        context = self.draw("context", count, rng, hidden=0)
        candidates = np.stack(
            [rng.choice(self.item_count, CANDIDATES, replace=False) for _ in user]
        )
        match = np.einsum("st,sct->sc", users.taste[user], items.taste[candidates])
        logit = (
            (users.appeal[user] + context.appeal)[:, None] / 2 + items.appeal[candidates] + match
        )
        page_rng = self.rng("page", day, block)
        logit += page_rng.normal(0, self.private, logit.shape)
        surface = page_rng.integers(self.surfaces, size=count)

        # The ranker knows something of what users like, and chases its own past successes.
        boost = self.promotions * self.promotion(day) + self.feedback * np.log1p(yesterday)
        is_uniform = rng.random(count) < self.uniform_share
        is_uniform |= self.ends_at_random and day == self.days - 1
        ranker_score = np.where(is_uniform[:, None], 0, self.skill * logit + boost[candidates])
        order = np.argsort(-ranker_score - rng.gumbel(size=ranker_score.shape), axis=1)[:, :SLATE]
        shuffle_rng = self.rng("shuffle", day, block)
        is_shuffled = ~is_uniform & (shuffle_rng.random(count) < self.shuffled_share)
        order[is_shuffled] = shuffle_rng.permuted(order[is_shuffled], axis=1)
        shown, shown_logit = (
            np.take_along_axis(values, order, 1) for values in (candidates, logit - 0.5)
        )
        conformity = self.conformity * (np.log1p(yesterday) - np.log1p(yesterday).mean())
        clicked = self.clicks(expit(shown_logit + conformity[shown]), surface, rng, page_rng)

        midnight = datetime.combine(FIRST_DAY + timedelta(day), time(), UTC)
        by_slate = context.columns | {
            "slate_id": (day * self.blocks + block) * count + np.arange(count),
            "time_ms": int(midnight.timestamp()) * 1000 + rng.integers(86_400_000, size=count),
            "user_id": block * BLOCK_USERS + user,
            "is_uniform": is_uniform,
            "surface": np.array([name for name, _, _ in SURFACES])[surface],
        }
        if self.shuffled_share:
            by_slate["is_shuffled"] = is_shuffled
        return pa.table(
            {name: values.repeat(SLATE) for name, values in by_slate.items()}
            | {
                "item_id": shown.ravel(),
                "slot": np.tile(np.arange(1, SLATE + 1), count),
                "click": clicked.ravel().astype(np.int32),
                "relevance": expit(shown_logit).ravel(),
            }
        )

    def clicks(
        self,
        appeal: NDArray,
        surface: NDArray,
        rng: np.random.Generator,
        page_rng: np.random.Generator,
    ) -> NDArray:
        """Draw which items are clicked, as booleans of shape [slates, places].

        `appeal` [slates, places] is the chance of a click on an item that is looked at. Clicks from
        trust in the top places are added, and those after the user has left are removed.
        """
        clicked = rng.random(appeal.shape) < appeal * self.examination(surface)
        clicked |= page_rng.random(appeal.shape) < self.trust / POSITIONS**2
        leaves = clicked & (page_rng.random(appeal.shape) < self.leaving)
        return clicked & (leaves.cumsum(1) - leaves == 0)

    def examination(self, surface: NDArray) -> NDArray:
        """Return the chance [slates, places] that a user who has not left looks at each place."""
        top, steepness = np.array([settings[1:] for settings in SURFACES])[surface].T[..., None]
        return top * POSITIONS ** -(self.position_bias * steepness)

    def expected_clicks(self, appeal: NDArray, surface: NDArray) -> NDArray:
        """Return the expected value of what `clicks` draws, of shape [slates, places]."""
        chance = 1 - (1 - appeal * self.examination(surface)) * (1 - self.trust / POSITIONS**2)
        stays = 1 - self.leaving * chance
        return chance * stays.cumprod(1) / stays

    def whole_log(self) -> pd.DataFrame:
        """Return every impression with its `day` number. The world must fit in memory."""
        yesterday, days = np.zeros(self.item_count), []
        for day in range(self.days):
            blocks = (self.impressions(day, block, yesterday) for block in range(self.blocks))
            days.append(shown := pa.concat_tables(blocks).to_pandas().assign(day=day))
            yesterday = np.bincount(shown.item_id, shown.click, self.item_count)
        return pd.concat(days, ignore_index=True)

    def clicks_by_item(self, day: int, block: int, yesterday: NDArray) -> NDArray:
        """Return how often one block of users clicked each item on the day."""
        shown = self.impressions(day, block, yesterday)
        return np.bincount(shown["item_id"], np.asarray(shown["click"]), self.item_count)


# This world's ranker knows much of what users like, partly from outside the log, and promotes too.
HALF_GOOD = World(skill=1.2, promotions=0.7, private=0.4, feedback=0.25)
