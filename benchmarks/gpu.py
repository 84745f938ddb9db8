"""`python -m benchmarks.gpu`: the DIB training step on one GPU, from batches on the host to
updated weights, against three masked passes. It needs torch and numpy alone."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from benchmarks.gpu_peers import GPU, CompiledPeer, GraphedPeer
from benchmarks.workload import BATCH_SIZE, shape, skewed_batch
from dib_model.batch import Batch
from dib_model.graphed_step import GraphedStepper
from dib_model.model import Model

Step = Callable[[Batch, int], Tensor]
STEPS_A_ROUND = 50
PEERS: dict[str, type[CompiledPeer | GraphedPeer]] = {
    "compiled": CompiledPeer,
    "graphed": GraphedPeer,
}


def rows_per_second(step: Step, batches: Sequence[Batch]) -> float:
    start = time.perf_counter()
    for batch in batches:
        loss = step(batch, len(batch))
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    if not loss.isfinite().all():
        raise ArithmeticError("the loss is not finite")
    return sum(map(len, batches)) / seconds


def measure(fields: int, cross_rank: int | None, rows: int, rounds: int) -> dict[str, float]:
    """Median rows a second of each side, taking rounds in turn on the same batches."""
    torch.set_num_threads(1)
    settings, layout = shape(fields, cross_rank)
    rng = np.random.default_rng(0)
    batches = [skewed_batch(layout, rng, rows) for _ in range(STEPS_A_ROUND)]
    sides: dict[str, Step] = {
        name: GraphedStepper(Model(settings, layout).to(GPU), 10**8, compiles).step
        for name, compiles in (("dib", True), ("dib_uncompiled", False))
    }
    for name, peer in PEERS.items():
        sides[name] = peer(settings, layout, batches[0], stacks=False).step
        sides[f"{name}_stacked"] = peer(settings, layout, batches[0], stacks=True).step
    # The first round compiles.
    rates = [[rows_per_second(step, batches) for step in sides.values()] for _ in range(1 + rounds)]
    median = dict(zip(sides, map(statistics.median, zip(*rates[1:], strict=True)), strict=True))
    best = {name: max(median[name], median[f"{name}_stacked"]) for name in PEERS}
    return {
        **{f"{name}_rows_per_s": rate for name, rate in median.items()},
        **{f"ratio_to_{name}": median["dib"] / rate for name, rate in best.items()},
        "ratio": median["dib"] / max(best.values()),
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
            print(f"{name:28}{value:14,.{2 if name.startswith('ratio') else 0}f}")


if __name__ == "__main__":
    main()
