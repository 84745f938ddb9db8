"""A GPU against the CPU. In float64 nothing is cast to bfloat16, so the two must agree closely."""

import os
from itertools import product
from multiprocessing import get_context
from unittest.mock import Mock

import pytest
import torch

from benchmarks.in_memory import InMemory
from dib_model import checkpoint, collectives
from dib_model.collectives import Collectives
from dib_model.embedding import Shards
from dib_model.graphed_step import GraphedStepper
from dib_model.loop import fit
from dib_model.settings import modules_in
from dib_model.step import DivergedError, Stepper
from dib_model.validation import auc
from pipelines.stages.train.backends import connected, join
from pipelines.stages.train.rendezvous import RendezvousClient, RendezvousServer
from tests.model.cases import WITH_BINS, Kept, random_batch, rows_for, started, trained
from tests.model.test_padding import LEARNING, NO_LISTS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
BACKBONES = modules_in("backbones")
DEEP = {"cross_layers": 3, "cross_rank": 8}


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


@pytest.mark.parametrize("method", ["dib", "plain"])
def test_steps_with_a_numeric_field_equal_the_cpus(method):
    assert_steps_alike([40, 256, 0, 300, 38], False, method=method, layout=WITH_BINS)


@pytest.mark.parametrize(("backbone", "method"), [*product(BACKBONES, ["dib_published", "rdib"])])
def test_steps_with_and_without_the_light_terms_equal_the_cpus(backbone, method):
    sizes = [40, 0, 38, 256, 2, 300, 0, 38, 290, 40, 2]
    assert_steps_alike(sizes, False, backbone=backbone, method=method, light_terms_every=3, **DEEP)


@pytest.mark.parametrize(
    "settings",
    [
        {"layout": NO_LISTS, "method": "dib_published", "light_terms_every": 2, **DEEP},
        {"conformity": 0.2, "layout": WITH_BINS},
        {"method": "dice", "backbone": "ncf"},
        {"method": "cvib", "cross_rank": None, "structure": "stacked"},
    ],
)
def test_compiled_steps_equal_the_cpus(settings):
    assert_steps_alike([40, 256, 2, 0, 38, 100], True, **settings)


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
@pytest.mark.parametrize("every", [2, 3])  # the last step is of either kind
def test_bfloat16_gradients_are_close_and_the_step_never_waits(every, compiles):
    settings = {
        "method": "dib_published",
        "learning_rate": 1e-9,
        "light_terms_every": every,
        **DEEP,
    }
    cpu, gpu = (started(device, **settings) for device in ("cpu", "cuda"))
    exact, mixed = Stepper(cpu, Collectives(), 1000), GraphedStepper(gpu, 1000, compiles)
    batches = [random_batch(rows, rows) for rows in (1000, 998, 0, 999, 900)]
    for batch in batches[:2]:  # each kind is captured
        mixed.step(batch, 1000)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches[2:]:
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


@pytest.mark.parametrize(
    ("saved_on", "resumed_on"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")]
)
@pytest.mark.parametrize("stop", [1, 3, 5])
def test_a_checkpoint_resumes_on_either_device(stop, saved_on, resumed_on):
    settings = {"rows": 256, "epochs": 2, "light_terms_every": 3, "dtype": torch.float64}
    settings["method"] = "dib_published"
    expected, history = trained(**settings)
    trained(device=saved_on, checkpoints=(first := Kept()), **settings)
    second = Kept(first.saved[stop])
    found, again = trained(device=resumed_on, checkpoints=second, **settings)
    assert len(second.saved) == len(first.saved) - stop - 1
    assert_same_weights(found, expected)
    assert [e.terms for e in again] == [pytest.approx(e.terms, abs=1e-5) for e in history]


def test_a_warm_start_equals_the_cpus():
    earlier = trained(rows=256)[0].table.weight
    source = torch.arange(len(earlier)).where(torch.arange(len(earlier)) % 4 > 0, -1)

    def warm(before, after):
        model = started(before, torch.float64)
        model.table.inherit(Shards(3, lambda shard: earlier[shard::3]), source)
        data = InMemory(rows_for(model, 20, 1))  # so few that inherited rows go untouched
        fit(model.to(after), data, data, Collectives())
        return model

    expected = warm("cpu", "cpu")
    assert (expected.table.weight[1:] == earlier[1:]).all(1).any()
    assert_same_weights(warm("cpu", "cuda"), expected)
    assert_same_weights(warm("cuda", "cuda"), expected)


# 513 rows leave a second rank nothing in each epoch's last step.
ON_RANKS = [
    {"rows": 513, "epochs": 2, "light_terms_every": 3, "method": method, "is_sharded": is_sharded}
    for method, is_sharded in product(["dib", "dib_published", "pda"], [False, True])
]


def train_as_rank(rank, ranks, address, as_hosts):
    if as_hosts:  # NCCL then takes the one GPU for two, and joins them by sockets
        os.environ["NCCL_HOSTID"] = f"host{rank}"
        collectives.identity = lambda _: [rank]
    heartbeat = Mock()
    with connected(RendezvousClient(address, "token", rank, ranks), "torch", heartbeat) as joined:
        if ranks == 1:  # which would not join by itself
            joined = join(RendezvousClient(address, "token", rank, 1), "torch", heartbeat)
        models = [
            trained(joined, device="cuda", dtype=dtype, **settings)[0]
            for settings, dtype in product(ON_RANKS, [torch.float64, None])
        ]
        return joined.carrier(models[0].device).type, list(map(checkpoint.dumps, models))


@pytest.mark.parametrize(
    ("ranks", "as_hosts", "carrier"), [(1, False, "cuda"), (2, True, "cuda"), (2, False, "cpu")]
)
def test_ranks_use_nccl_unless_they_share_a_gpu_and_train_as_the_cpu_does(ranks, as_hosts, carrier):
    with (
        RendezvousServer("127.0.0.1", "token") as rendezvous,
        get_context("spawn").Pool(ranks) as pool,
    ):
        work = [(rank, ranks, ("127.0.0.1", rendezvous.port), as_hosts) for rank in range(ranks)]
        carriers, saved = zip(*pool.starmap_async(train_as_rank, work, 1).get(120), strict=True)
    assert set(carriers) == {carrier}
    cases, batch = product(ON_RANKS, [torch.float64, None]), random_batch(200, seed=9)
    for (settings, dtype), *by_rank in zip(cases, *saved, strict=True):
        descriptions, weights = zip(*by_rank, strict=True)
        shards = ranks if settings["is_sharded"] else 1
        assert len(set(weights)) == shards
        found = checkpoint.loads(descriptions[0], Shards(shards, weights.__getitem__))
        expected, _ = trained(dtype=dtype, **settings)
        if dtype:
            assert_same_weights(found.double(), expected)
        else:
            assert (found.predict(batch)[1] - expected.predict(batch)[1]).abs().mean() < 0.03
