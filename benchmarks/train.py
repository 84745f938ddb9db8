"""DIB training, from Parquet to updated weights, against TorchRec."""

import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks.shards import EPOCH_ROWS, one_pass, write_export
from benchmarks.timing import seconds
from benchmarks.torchrec_peer import TorchRecStepper
from benchmarks.workload import BATCH_SIZE, shape, skewed_batch
from dib_model.collectives import Collectives
from dib_model.model import Model
from dib_model.step import Stepper


def measure(fields: int, cross_rank: int | None, steps: int, rounds: int) -> dict[str, float]:
    """Median rows a second of each side, passing over the same files in turn on one thread."""
    torch.set_num_threads(1)
    settings, layout = shape(fields, cross_rank)
    ours, exact = (
        Stepper(Model(replace(settings, light_terms_every=n), layout), Collectives(), EPOCH_ROWS)
        for n in (None, 1)
    )
    steps += -steps % ours.cycle
    with tempfile.TemporaryDirectory() as folder:
        export = write_export(f"{folder}/timed", layout, steps * BATCH_SIZE, ranks=1)
        warm_up = write_export(f"{folder}/warm", layout, ours.cycle * BATCH_SIZE, ranks=1)
        sides: dict[str, Callable[..., object]] = {
            "dib": partial(one_pass, ours),
            "dib_exact": partial(one_pass, exact),
            "peer": TorchRecStepper(settings, layout, ours.cycle).one_pass,
            "peer_exact": TorchRecStepper(settings, layout, 1).one_pass,
        }
        for side in sides.values():
            side(warm_up)
        timings = [[seconds(side, export) for side in sides.values()] for _ in range(rounds)]
    medians = map(statistics.median, zip(*timings, strict=True))
    rates = {name: export.rows / median for name, median in zip(sides, medians, strict=True)}
    peak = multiplication_rate()
    return {
        **{f"{name}_rows_per_s": rate for name, rate in rates.items()},
        "matmul_gflops": peak / 1e9,
        "share_of_matmul_limit": rates["dib"] * operations_a_row(ours) / peak,
        "exact_ratio": rates["dib_exact"] / rates["peer_exact"],
        "ratio": rates["dib"] / rates["peer"],
    }


def multiplication_rate(size: int = 1536) -> float:
    """Operations a second on large square matrices, at best."""
    square = torch.randn(size, size)
    return 2 * size**3 / min(seconds(torch.mm, square, square) for _ in range(5))


def operations_a_row(stepper: Stepper) -> float:
    """In matrix products."""
    batch = skewed_batch(stepper.model.layout, np.random.default_rng(0), 256)
    with torch.profiler.profile(with_flops=True) as profile:
        for _ in range(stepper.cycle):
            stepper.step(batch, len(batch))
    products = (event.flops for event in profile.key_averages() if event.key.endswith("mm"))
    return sum(products) / (stepper.cycle * len(batch))
