"""Top-K's shortcuts against scoring every row, and the re-rankers against their definitions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dib_model.model import Model
from dib_model.pairs import Pairs
from dib_model.ranking import Options, best, short_head
from dib_model.settings import Policy, Settings
from tests.model.cases import LAYOUT, random_batch


@pytest.mark.parametrize("method", ["dib", "rdib", "dice", "bpr_time", "most_pop"])
@pytest.mark.parametrize(
    "shape",
    [{}, {"backbone": "mf"}, {"backbone": "ncf"}, {"cross_layers": 2}, {"cross_rank": None}],
    ids=str,
)
def test_all_pairs_score_as_their_rows_would(method, shape):
    model = Model(Settings(method=method, **shape), LAYOUT)
    torch.manual_seed(0)
    for value in model.state_dict().values():
        value.normal_(std=0.2)
    model.table.weight[0] = 0
    users, items = random_batch(11, seed=1).ids, random_batch(600, seed=2)
    pairs, chosen = Pairs(model, items), torch.randint(600, (11, 30))
    every = pairs.all(users)
    torch.testing.assert_close(
        pairs.among(users, chosen), every.gather(1, chosen), atol=1e-4, rtol=1e-4
    )
    for user, found in zip(users, every, strict=True):
        ids = items.ids.clone()
        ids[:, [0, 2]] = user[[0, 2]]
        expected = model.relevance(replace(items, ids=ids))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def options(seed, count=12):
    rng = np.random.default_rng(seed)
    score, forecast = rng.uniform(0.01, 1, (2, 1, count))
    allowed, is_head = rng.random((2, 1, count)) < 0.7
    columns = (
        score,
        allowed,
        forecast,
        rng.integers(9, size=(1, count)),
        is_head,
        rng.random((1, 1)),
    )
    return Options(*map(torch.from_numpy, columns))


def listed(given, k, **policy):
    chosen = best(given, Policy(**policy), k)[0]
    return chosen[given.allowed[0, chosen]].tolist()


def by_value(value, given):
    return sorted(given.allowed[0].nonzero().flatten().tolist(), key=lambda n: -value[0, n])


@given(st.integers(0, 999), st.integers(1, 15))
def test_the_dial_multiplies_by_a_power_of_the_forecast(seed, k):
    given = options(seed)
    expected = by_value(given.score * given.forecast**0.3, given)
    assert listed(given, k, popularity_weight=0.3) == expected[:k]
    assert listed(given, k) == by_value(given.score, given)[:k]


@given(st.integers(0, 999))
def test_popularity_compensation(seed):
    given = options(seed)
    gift = (given.score + 1) / 2 / given.clicks.clamp(min=1)
    scale = given.score[given.allowed].norm() / gift[given.allowed].norm()
    expected = by_value(given.score + 0.4 * scale * gift, given)
    assert listed(given, 5, reranker="compensation", reranker_weight=0.4) == expected[:5]


@given(st.integers(0, 999), st.integers(1, 15))
def test_xquad(seed, k):
    given = options(seed)
    score, is_head, taste = given.score[0], given.is_head[0], float(given.head_taste)
    left, chosen = by_value(given.score, given), []
    most, least = score[left[0]], score[left[-1]]

    def value(n):
        alike = sum(is_head[c] == is_head[n] for c in chosen) / max(len(chosen), 1)
        novelty = (taste if is_head[n] else 1 - taste) * (1 - alike)
        return 0.4 * (score[n] - least) / (most - least) + 0.6 * novelty

    while left and len(chosen) < k:
        chosen.append(max(left, key=value))
        left.remove(chosen[-1])
    assert listed(given, k, reranker="xquad", reranker_weight=0.6) == chosen


def test_the_short_head_has_four_fifths_of_the_clicks():
    assert short_head(torch.tensor([5.0, 50, 0, 30, 15])).tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("width", [40, 400])
def test_ties_go_to_the_earlier_option_however_many_there_are(width):
    tied = options(0, width)._replace(
        score=torch.ones(1, width), allowed=torch.arange(width)[None] < 30
    )
    assert listed(tied, 5) == [0, 1, 2, 3, 4]
