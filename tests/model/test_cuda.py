"""A GPU against the CPU. In float64 nothing is cast to bfloat16, so the two must agree closely."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from threading import Barrier

import pytest
import torch

from dib_model import checkpoint
from dib_model.batch import Batch
from dib_model.collectives import Collectives
from dib_model.graphed_step import GraphedStepper
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings, modules_in
from dib_model.step import DivergedError, Stepper
from dib_model.validation import auc
from tests.model.cases import LAYOUT, InMemory, random_batch
from tests.model.test_padding import LEARNING, NO_LISTS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
BACKBONES = modules_in("backbones")
DEEP = {"cross_layers": 3, "cross_rank": 8}


def started(device, dtype=None, layout=LAYOUT, **settings):
    model = Model(Settings(**{"epochs": 3, "batch_size": 64} | settings), layout)
    model.start_from(torch.ones(4), 0.5, torch.tensor([1, 1, 0.5, 0.3]))
    return model.to(device, dtype)


def rows_for(model, rows, seed):
    columns = vars(random_batch(rows, seed, model.layout)).values()
    return Batch(*(c.to(model.base_logit.dtype) if c.is_floating_point() else c for c in columns))


def fitted(model):
    data = (InMemory(rows_for(model, 513, seed)) for seed in (1, 2))
    fit(model, *data, Collectives())
    return model


def assert_same_weights(found, expected):
    found, expected = found.state_dict(), expected.state_dict()
    # Fused Adam counts its steps in float32 on a GPU.
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0, check_device=False)


def assert_steps_alike(sizes, compiles, **settings):
    cpu, gpu = (started(device, torch.float64, **settings) for device in ("cpu", "cuda"))
    steppers = Stepper(cpu, Collectives(), 1000), GraphedStepper(gpu, 1000, compiles)
    for seed, rows in enumerate(sizes):
        expected, found = (s.step(rows_for(cpu, rows, seed), rows + 3) for s in steppers)
        torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=1e-5)
    assert_same_weights(gpu, cpu)


@pytest.mark.parametrize(("backbone", "method"), [*product(BACKBONES, LEARNING)])
def test_steps_of_any_size_equal_the_cpus(backbone, method):
    assert_steps_alike([0, 40, 256, 2, 0, 300, 38], False, backbone=backbone, method=method, **DEEP)


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": NO_LISTS, **DEEP},
        {"conformity": 0.2},
        {"method": "dice", "backbone": "ncf"},
        {"method": "cvib", "cross_rank": None, "structure": "stacked"},
    ],
)
def test_compiled_steps_equal_the_cpus(settings):
    assert_steps_alike([40, 256, 2, 0, 38], True, **settings)


@pytest.mark.parametrize(("backbone", "method"), [*product(BACKBONES, modules_in("methods"))])
def test_it_trains_in_bfloat16_as_on_the_cpu_and_scores_on_either(backbone, method):
    cpu, gpu = (fitted(started(d, backbone=backbone, method=method)) for d in ("cpu", "cuda"))
    batch = random_batch(200, seed=9)
    score, chance = checkpoint.loads(*checkpoint.dumps(gpu)).predict(batch)
    assert auc(score, batch.ids[:, 1] % 2 == 0) > 0.95
    assert (chance - cpu.predict(batch)[1]).abs().mean() < 0.03
    found = gpu.predict(batch.to("cuda"))
    torch.testing.assert_close(found, (score, chance), atol=1e-5, rtol=1e-5, check_device=False)


@pytest.mark.parametrize("compiles", [False, True])
def test_bfloat16_gradients_are_close_and_the_step_never_waits(compiles):
    cpu, gpu = (started(device, learning_rate=1e-9, **DEEP) for device in ("cpu", "cuda"))
    exact, mixed = Stepper(cpu, Collectives(), 1000), GraphedStepper(gpu, 1000, compiles)
    batches = [random_batch(rows, rows) for rows in (1000, 0, 999, 900)]
    mixed.step(batches[0], 1000)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches[1:]:
            mixed.step(batch, 1000)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for batch in batches:
        exact.step(batch, 1000)
    found, expected = (stepper.buffer[len(stepper.terms) :].cpu() for stepper in (mixed, exact))
    assert 1e-5 < (found - expected).norm() / expected.norm() < 0.03


def test_a_row_is_scored_alike_in_any_company():
    model, batch = fitted(started("cuda", **DEEP)), random_batch(70_000).to("cuda")
    for rows in (slice(0), slice(5, 6), slice(13, 69_000)):
        for whole, part in zip(model.predict(batch), model.predict(batch[rows]), strict=True):
            assert torch.equal(whole[rows], part)


def test_a_loss_that_is_not_finite_fails():
    with pytest.raises(DivergedError, match="loss"):
        fitted(started("cuda", learning_rate=1e30))


class ThreadRank(Collectives):
    size = 2

    def __init__(self, rank, offered, barrier):
        self.rank, self.offered, self.barrier = rank, offered, barrier

    def exchange(self, sums, gathers):
        own = self.offered[self.rank] = {name: t.clone() for name, t in (sums | gathers).items()}
        assert all(t.is_cpu for t in own.values())
        self.barrier.wait()
        first, second = self.offered
        self.barrier.wait()
        for name, t in sums.items():
            t.copy_(first[name] + second[name])
        return [torch.cat([first[name], second[name]]) for name in gathers]


@pytest.mark.parametrize("dtype", [None, torch.float64])
@pytest.mark.parametrize("method", ["dib", "pda"])
def test_two_ranks_meet_on_the_host(method, dtype):
    offered, barrier = [None, None], Barrier(2, timeout=30)
    models = [started("cuda", dtype, method=method) for _ in range(2)]
    ranks = [ThreadRank(rank, offered, barrier) for rank in range(2)]
    # 513 rows leave the second rank nothing in each epoch's last step.
    data = [rows_for(models[0], 513, seed) for seed in (1, 2)]

    def train(model, rank):
        fit(model, *(InMemory(rows, rank.rank, 2) for rows in data), rank)
        return checkpoint.dumps(model)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(train, models, ranks)
    assert first == second
    if dtype:
        assert_same_weights(models[0], fitted(started("cpu", dtype, method=method)))
