"""The lightly weighted terms, taken at every n-th step."""

from itertools import product

import pytest
import torch

from dib_model import checkpoint
from dib_model.collectives import Collectives
from dib_model.model import Model
from dib_model.settings import Settings, modules_in
from dib_model.step import Stepper
from dib_model.validation import auc
from tests.model.cases import LAYOUT, Kept, random_batch, trained
from tests.model.test_padding import NO_LISTS

FROZEN = {"method": "dib_published", "learning_rate": 1e-20, "embedding_learning_rate": 1e-20}


def mean_gradients(every, layout, **settings):
    """Over a cycle of steps on one batch, with no update between them."""
    settings = Settings(light_terms_every=every, cross_layers=2, gamma=0.3, beta=0.1, **settings)
    model, batch = Model(settings, layout), random_batch(40, layout=layout)
    stepper = Stepper(model, Collectives(), 40)
    table, dense = torch.zeros_like(model.table.weight), 0
    for stepper.steps_done in range(every):
        touched, gradient = stepper.backward(batch)
        table[touched, : gradient.shape[1]] += gradient
        dense = dense + stepper.buffer[len(stepper.terms) :]
    return table / every, dense / every


@pytest.mark.parametrize("layout", [LAYOUT, NO_LISTS], ids=["lists", "no lists"])
@pytest.mark.parametrize(
    ("backbone", "method"), [*product(modules_in("backbones"), ["dib_published", "rdib"])]
)
def test_the_mean_gradient_of_a_cycle_is_the_exact_one(backbone, method, layout):
    found, exact = (mean_gradients(n, layout, backbone=backbone, method=method) for n in (3, 1))
    torch.testing.assert_close(found, exact, atol=1e-5, rtol=1e-4)


def test_only_the_first_step_of_a_cycle_reads_r():
    model, batch = Model(Settings(light_terms_every=3, **FROZEN), LAYOUT), random_batch(9)
    stepper = Stepper(model, Collectives(), 100)
    taken = [bool(stepper.step(batch, 9)[1:-1].any()) for _ in range(4)]
    assert taken == [True, False, False, True]
    model.table.weight[:, model.method.blocks[0] :] = torch.nan
    assert stepper.step(batch, 9).isfinite().all()


@pytest.mark.parametrize(
    ("method", "given", "rows", "expected"),
    [
        ("dib_published", None, 999_999, 1),
        ("dib_published", None, 1_000_000, 4),
        ("rdib", None, 1_000_000, 4),
        ("dib_published", 1, 1_000_000, 1),
        ("dib_published", 7, 10, 7),
        ("dib", 7, 1_000_000, 1),
        ("cvib", 7, 1_000_000, 1),
    ],
)
def test_the_cycle_follows_the_method_the_setting_and_the_epoch(method, given, rows, expected):
    model = Model(Settings(method=method, light_terms_every=given), LAYOUT)
    assert Stepper(model, Collectives(), rows).cycle == expected


def test_the_history_has_each_terms_mean_over_the_steps_that_took_it():
    # An epoch is one step, on all rows.
    settings = {"rows": 64, "patience": 3, **FROZEN}
    exact = trained(**settings)[1][0].terms
    served = {name: exact[name] for name in ("H(y|z)", "‖z‖²")}
    history = trained(light_terms_every=2, **settings)[1]
    assert [epoch.terms for epoch in history] == [*map(pytest.approx, (exact, served, exact))]

    exact, found = (trained(rows=2000, light_terms_every=n, **FROZEN)[1][1].terms for n in (1, 3))
    assert found == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("stop", [1, 3, 4])
def test_a_resumed_training_keeps_its_place_in_the_cycle(stop):
    settings = {"rows": 256, "epochs": 2, "light_terms_every": 3, "method": "dib_published"}
    whole, history = trained(checkpoints=(kept := Kept()), **settings)
    resumed, again = trained(checkpoints=Kept(kept.saved[stop]), **settings)
    assert (checkpoint.dumps(resumed), again) == (checkpoint.dumps(whole), history)


@pytest.mark.parametrize("method", ["dib_published", "rdib"])
def test_the_estimate_learns_what_the_exact_loss_does(method):
    batch = random_batch(200, seed=9)
    (score, chance), (_, exact) = (
        trained(method=method, light_terms_every=n)[0].predict(batch) for n in (4, 1)
    )
    assert auc(score, batch.ids[:, 1] % 2 == 0) > 0.95
    assert 0 < (chance - exact).abs().mean() < 0.03
