"""The fixed shapes of a CUDA graph, checked on the CPU."""

from dataclasses import replace

import pytest
import torch

from dib_model.batch import PADDING, Batch
from dib_model.collectives import Collectives
from dib_model.graphed_step import capacity_for, padded_backward
from dib_model.model import Model
from dib_model.settings import Settings, modules_in
from dib_model.step import Stepper
from tests.model.cases import LAYOUT, random_batch

LEARNING = [m for m in modules_in("methods") if Model(Settings(method=m), LAYOUT).method.learns]
NO_LISTS = replace(LAYOUT, sizes=(500, 14, 6, 8), widths=(1, 1, 1, 1))


@pytest.mark.parametrize("layout", [LAYOUT, NO_LISTS], ids=["lists", "no lists"])
@pytest.mark.parametrize(
    ("method", "step"), [*((m, 0) for m in LEARNING), ("dib_published", 1), ("rdib", 1)]
)
def test_padding_changes_no_gradient_and_touches_no_row(method, step, layout):
    settings = Settings(method=method, beta=0.1, light_terms_every=2)
    stepper = Stepper(Model(settings, layout), Collectives(), 100)
    stepper.steps_done = step
    batch, stale = random_batch(10, 0, layout), random_batch(6, 1, layout)
    stale.label.fill_(torch.nan)
    expected, buffer = stepper.backward(batch), stepper.buffer.clone()

    touched, gradient = padded_backward(stepper, Batch.joined([batch, stale]), torch.tensor([10]))
    torch.testing.assert_close(stepper.buffer, buffer)
    real = touched != PADDING
    order = touched[real].argsort()
    torch.testing.assert_close((touched[real][order], gradient[real][order]), expected)
    assert not gradient[~real].any()


def test_batches_of_about_one_size_share_a_capacity():
    assert {capacity_for(rows) for rows in range(3900, 4097)} == {4096}
    assert all(rows <= capacity_for(rows) <= rows * 1.125 for rows in range(2048, 70_000, 37))
