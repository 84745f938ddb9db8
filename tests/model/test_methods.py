"""Each method against its equation, on a case small enough to work by hand."""

from dataclasses import replace
from math import exp, log

import pytest
import torch

from dib_model.batch import Batch
from dib_model.methods.base import Outputs
from dib_model.model import Model
from dib_model.settings import Settings
from tests.model.cases import LAYOUT, random_batch

# A click and a non-click, shown with chances 1/2 and 1/4. The prior chance of a click is 1/2.
BATCH = Batch.of(
    torch.zeros(2, 0), label=torch.tensor([1.0, 0]), propensity=torch.tensor([0.5, 0.25])
)


def loss(method, chances, batch=BATCH, blocks=(), **settings):
    """`chances` has each pass's predictions for the two rows."""
    method = Model(Settings(method=method, gamma=0.3, alpha=0.1, **settings), LAYOUT).method
    method.mean_inverse_propensity = (2 + 4) / 2
    terms = method.terms(Outputs(torch.tensor(chances).logit(), torch.zeros(2), blocks), batch)
    return sum(
        w * float(term.sum()) for w, term in zip(method.weights.values(), terms, strict=True)
    )


@pytest.mark.parametrize(
    ("method", "click", "expected"),
    [
        ("pointwise", 0.4, -log(0.4) - log(0.7)),
        ("plain", 0.4, -log(0.4) - log(0.7)),
        ("ips", 0.4, -2 * log(0.4) - 4 * log(0.7)),
        ("snips", 0.4, 2 * (-2 * log(0.4) - 4 * log(0.7)) / (2 + 4)),
        ("relevance", 0.4, -2 * log(0.4) + log(0.6) - log(0.7)),
        ("relevance", 0.9, 0 - log(0.7)),
    ],
)
def test_methods_of_one_pass(method, click, expected):
    assert loss(method, [[click, 0.3]]) == pytest.approx(expected)


@pytest.mark.parametrize("without", ["", "a", "b", "c"])
def test_the_published_dib(without):
    terms = {
        "a": 0.7 * -(log(0.8) + log(0.7)),
        "b": -0.2 * -(log(0.6) + log(0.5)),  # the second row is already worse than the prior
        "c": 0.3 * -(log(0.9) + log(0.8)),
    }
    found = loss(
        "dib_published", [[0.8, 0.3], [0.6, 0.9], [0.9, 0.2]], without_terms=tuple(without)
    )
    assert found == pytest.approx(sum(terms.values()) - terms.get(without, 0), abs=1e-6)


@pytest.mark.parametrize("without", ["", "a", "b", "c"])
def test_rdib(without):
    terms = {
        "a": -(log(0.8) + log(0.7)) + 0.3 * (log(0.7) + log(0.6)),
        "b": 0.3 * (log(0.5) + log(0.55)) - 0.1 * (log(0.3) + log(0.9)),
        "c": -0.3 * (log(0.9) + log(0.8)),
    }
    chances = [[0.8, 0.3], [0.7, 0.4], [0.1, 0.45], [0.3, 0.1], [0.9, 0.2]]
    found = loss("rdib", chances, without_terms=tuple(without))
    assert found == pytest.approx(sum(terms.values()) - terms.get(without, 0), abs=1e-6)


# Two logged rows, each followed by a sampled one.
PAIRS = Batch.of(
    torch.zeros(4, 0),
    label=torch.tensor([1.0, 0, 0, 0]),
    propensity=torch.tensor([0.5, 1, 0.25, 1]),
    own_popularity=torch.tensor([0.25, 1, 0.64, 0.04]),
)


def entropy(label, chance):
    return -label * log(chance) - (1 - label) * log(1 - chance)


def test_cvib():
    expected = (
        -log(0.8) - log(0.7)
        + 0.2 * (entropy(0.8, 0.4) + entropy(0.3, 0.1))
        + 0.05 * (0.8 * log(0.8) + 0.3 * log(0.3))
    )  # fmt: skip
    settings = {"auxiliary_weight": 0.2, "penalty_weight": 0.05}
    assert loss("cvib", [[0.8, 0.4, 0.3, 0.1]], PAIRS, **settings) == pytest.approx(expected)


def test_tri_training_labels_only_what_the_two_teachers_agree_on():
    chances = [[0.5, 0.3, 0.5, 0.6], [0.8, 0.4, 0.3, 0.1], [0.7, 0.45, 0.2, 0.9]]
    expected = entropy(0.4, 0.3) - log(0.8 * 0.7 * 0.7 * 0.8)
    assert loss("tri_training", chances, PAIRS) == pytest.approx(expected)


def test_doubly_robust():
    imputed = entropy(0.5, 0.4) + entropy(0.2, 0.1)
    corrected = 2 * (-log(0.8) - entropy(0.6, 0.8)) + 4 * (-log(0.7) - entropy(0.1, 0.3))
    imputer = -2 * log(0.6) - 4 * log(0.9)
    found = loss("doubly_robust", [[0.8, 0.4, 0.3, 0.1], [0.6, 0.5, 0.1, 0.2]], PAIRS)
    assert found == pytest.approx(imputed + (corrected + imputer) / 3)


def ranked(*gaps):
    return sum(log(1 + exp(-gap)) for gap in gaps)


def as_chances(logits):
    return torch.tensor(logits).sigmoid().tolist()


@pytest.mark.parametrize(
    ("method", "gaps"),
    [
        ("bpr", [1 + 1, 0 - 2]),
        ("bpr_time", [1 + 1, 0 - 2]),
        ("pd", [2 * 0.5 - exp(-1) * 1, 1 * 0.8 - 3 * 0.2]),
        ("pda", [2 * 0.5 - exp(-1) * 1, 1 * 0.8 - 3 * 0.2]),
    ],
)
def test_pairwise_methods(method, gaps):
    found = loss(method, as_chances([[1.0, -1, 0, 2]]), PAIRS, popularity_power=0.5)
    assert found == pytest.approx(ranked(*gaps) + 0.01 * (1 + 4), abs=1e-5)


def test_dice():
    interest, conformity = [1.0, -1, 0, 2], [0.5, 0, 1, 0]
    click = [a + b for a, b in zip(interest, conformity, strict=True)]
    blocks = [torch.zeros(4, 1, 2), torch.tensor([0.1, 0.2, 0.3, 9]).view(4, 1, 1).expand(4, 1, 2)]
    # Only the first pair's sampled item is the more popular.
    expected = (
        ranked(2.5, -1)
        + 0.01 * (1 + 4)
        + 0.1 * (ranked(2) + ranked(-0.5, 1))
        - 0.01 * (0.01 + 0.04 + 0.09 + 0.1) / 2
    )
    found = loss("dice", as_chances([click, interest, conformity]), PAIRS, blocks)
    assert found == pytest.approx(expected, abs=1e-5)


def test_cause_trains_the_served_embeddings_alone_on_uniform_rows():
    blocks = [torch.full((2, 1, 2), 1.0), torch.full((2, 1, 2), 0.5)]
    expected = -log(0.4) - log(0.7) + 0.01 * 4 * 0.5**2
    assert loss("cause", [[0.4, 0.3]], BATCH, blocks) == pytest.approx(expected)
    method = Model(Settings(method="cause"), LAYOUT).method
    seen, _ = method.as_trained(blocks, replace(BATCH, uniform=torch.tensor([1.0, 0])))
    assert seen[:, 0, 0].tolist() == [1, 1.5]


def test_bpr_time_adds_the_changes_up_to_each_period():
    method = Model(Settings(method="bpr_time"), LAYOUT).method
    changes = torch.zeros(3, 4, 10)
    changes[:, 1, [0, 2, 9]] = torch.tensor([1.0, 10, 100])
    rows = Batch.of(torch.zeros(3, 0), period=torch.tensor([0, 1, 30]))
    assert method.offset([None, changes], rows).tolist() == [111, 110, 100]


@pytest.mark.parametrize(
    ("method", "expected"), [("most_pop", [8, 1]), ("most_recent", [0.21 / 1.01, 1])]
)
def test_popularity_baselines(method, expected):
    counts = {"clicks": torch.tensor([7.0, 0]), "popularity": torch.tensor([0.2, 1])}
    scores, _ = Model(Settings(method=method), LAYOUT).predict(replace(random_batch(2), **counts))
    assert scores.tolist() == pytest.approx(expected)


def test_a_click_needs_the_position_the_herd_and_the_liking():
    model = Model(Settings(conformity=0.5), LAYOUT)
    model.attention.set_examination((0.95 * torch.tensor([1, 1, 0.5, 0.2])).logit())
    rows = replace(
        random_batch(2), position=torch.tensor([1, 3]), popularity=torch.tensor([1, 0.1])
    )
    score, chance = model.predict(rows)
    assert (chance / score).tolist() == pytest.approx([0.95, 0.19 * (0.11 / 1.01) ** 0.5], rel=1e-5)
