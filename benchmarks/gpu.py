"""`python -m benchmarks.gpu`: the DIB training step on one GPU, from batches on the host to
updated weights, against three masked passes. It needs torch and numpy alone."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from statistics import median

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_peers import GPU, CompiledPeer, GraphedPeer
from benchmarks.workload import BATCH_SIZE, shape, skewed_batch
from dib_model.batch import Batch
from dib_model.graphed_step import GraphedStepper
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.step import LIGHT_TERMS_EVERY

Step = Callable[[Batch, int], Tensor]
STEPS_A_ROUND = 12 * LIGHT_TERMS_EVERY  # whole cycles
SCORED_ROWS = 2**16


def rows_per_second(step: Step, batches: Sequence[Batch]) -> float:
    start = time.perf_counter()
    for batch in batches:
        loss = step(batch, len(batch))
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not loss.isfinite().all():
        raise ArithmeticError("the loss is not finite")
    return sum(map(len, batches)) / seconds


def scored_rows_per_second(model: Model, batch: Batch) -> float:
    """From a batch on the host to its scores there."""
    start = time.perf_counter()
    torch.stack(model.predict(batch.to(GPU))).cpu()
    return len(batch) / (time.perf_counter() - start)


def measure(fields: int, cross_rank: int | None, rows: int, rounds: int) -> dict[str, float]:
    """Median rows a second of each side, taking rounds in turn on the same batches.

    A side named `estimate` takes the light terms at every fourth step, and `exact` at every step.
    """
    torch.set_num_threads(1)
    settings, layout = shape(fields, cross_rank)
    exact, estimate = (replace(settings, light_terms_every=n) for n in (1, LIGHT_TERMS_EVERY))
    rng = np.random.default_rng(0)
    batches = [skewed_batch(layout, rng, rows) for _ in range(STEPS_A_ROUND)]

    def dib(own: Settings, compiles: bool) -> list[Step]:
        return [GraphedStepper(Model(own, layout).to(GPU), 10**8, compiles).step]

    def peer(kind: type[CompiledPeer | GraphedPeer], own: Settings) -> list[Step]:
        return [kind(own, layout, batches[0], stacks).step for stacks in (False, True)]

    ours = {"estimate": estimate, "exact": exact}
    peers = {
        "compiled_peer_exact": peer(CompiledPeer, exact),
        "graphed_peer_exact": peer(GraphedPeer, exact),
        "graphed_peer_estimate": peer(GraphedPeer, estimate),
    }
    sides = {
        **{f"dib_{loss}": dib(own, compiles=True) for loss, own in ours.items()},
        **{f"dib_{loss}_uncompiled": dib(own, compiles=False) for loss, own in ours.items()},
        **peers,
    }
    rates: dict[Step, list[float]] = {step: [] for steps in sides.values() for step in steps}
    for _ in range(1 + rounds):  # the first compiles
        for step, found in rates.items():
            found.append(rows_per_second(step, batches))
    best = {name: max(median(rates[step][1:]) for step in steps) for name, steps in sides.items()}
    scorer, scored = Model(settings, layout).to(GPU), skewed_batch(layout, rng, SCORED_ROWS)
    scoring = [scored_rows_per_second(scorer, scored) for _ in range(1 + rounds)]
    return {
        **{f"{name}_rows_per_s": rate for name, rate in best.items()},
        "dib_scoring_rows_per_s": median(scoring[1:]),
        **{
            f"ratio_{loss}_to_{name}": best[f"dib_{loss}"] / best[name]
            for loss, name in product(ours, peers)
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=100)
    parser.add_argument("--rank", type=int, default=64, help="of the cross layers; 0 is full rank")
    parser.add_argument("--batch", type=int, default=BATCH_SIZE)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if given.fields < 3 or given.rank < 0 or min(given.batch, given.rounds) < 1:
        parser.error("--fields must be at least 3, --rank 0, and --batch and --rounds 1")
    if not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    result = measure(given.fields, given.rank or None, given.batch, given.rounds)
    if given.json:
        print(json.dumps({"device": torch.cuda.get_device_name(), **result}))
    else:
        print(torch.cuda.get_device_name())
        for name, value in result.items():
            print(f"{name:42}{value:14,.{2 if name.startswith('ratio') else 0}f}")


if __name__ == "__main__":
    main()
