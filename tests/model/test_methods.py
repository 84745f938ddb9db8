"""Each method against its equation, on a case small enough to work by hand."""

from math import log

import pytest
import torch

from dib_model.batch import Batch
from dib_model.methods.base import Outputs
from dib_model.model import Model
from dib_model.settings import Settings
from tests.model.cases import LAYOUT

# A click and a non-click, shown with chances 1/2 and 1/4. The prior chance of a click is 1/2.
BATCH = Batch.of(
    torch.zeros(2, 0), label=torch.tensor([1.0, 0]), propensity=torch.tensor([0.5, 0.25])
)


def loss(method, chances, **settings):
    """`chances` has each pass's predictions for the two rows."""
    method = Model(Settings(method=method, gamma=0.3, alpha=0.1, **settings), LAYOUT).method
    method.mean_inverse_propensity = (2 + 4) / 2
    terms = method.terms(Outputs(torch.tensor(chances).logit(), torch.zeros(2)), BATCH)
    return sum(
        w * float(term.sum()) for w, term in zip(method.weights.values(), terms, strict=True)
    )


@pytest.mark.parametrize(
    ("method", "click", "expected"),
    [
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
def test_dib(without):
    terms = {
        "a": 0.7 * -(log(0.8) + log(0.7)),
        "b": -0.2 * -(log(0.6) + log(0.5)),  # the second row is already worse than the prior
        "c": 0.3 * -(log(0.9) + log(0.8)),
    }
    found = loss("dib", [[0.8, 0.3], [0.6, 0.9], [0.9, 0.2]], without_terms=tuple(without))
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
