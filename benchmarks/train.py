"""The DIB training step, from a batch of ids to updated weights, against TorchRec."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.torchrec_peer import TorchRecStepper
from dib_model.batch import ITEM_ID, OTHER, USER_ID, Batch, Layout
from dib_model.collectives import Collectives
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.step import Stepper

BATCH_SIZE = 4096
WARM_UP = 3


def skewed_batch(layout: Layout, rng: np.random.Generator) -> Batch:
    ids = np.array(layout.sizes) ** rng.random((BATCH_SIZE, len(layout.sizes))) - 1
    return Batch.of(
        torch.from_numpy((ids + layout.offsets[:-1]).astype(np.int32)),
        label=torch.from_numpy(rng.random(BATCH_SIZE) < 0.2).float(),
    )


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def measure(fields: int, cross_rank: int | None, steps: int) -> dict[str, float]:
    """Median rows a second of each side, stepping in turn on the same batches and one thread."""
    torch.set_num_threads(1)
    settings = Settings(dim=16, z_share=0.5, cross_layers=3, cross_rank=cross_rank, mlp=(256, 128))
    sizes = (1_000_000, 100_000, *np.geomspace(10, 10_000, fields - 2).astype(int).tolist())
    layout = Layout(sizes, (1,) * fields, (USER_ID, ITEM_ID, *[OTHER] * (fields - 2)))
    ours = Stepper(Model(settings, layout), Collectives(), epoch_rows=10**6)
    peer = TorchRecStepper(settings, layout)
    rng = np.random.default_rng(0)
    timings = []
    for _ in range(WARM_UP + steps):
        batch = skewed_batch(layout, rng)
        timings.append(
            (seconds(ours.step, batch, BATCH_SIZE), seconds(peer.step, *peer.prepare(batch)))
        )
    dib, torchrec = (
        BATCH_SIZE / statistics.median(t) for t in zip(*timings[WARM_UP:], strict=True)
    )
    return {"dib_rows_per_s": dib, "peer_rows_per_s": torchrec, "ratio": dib / torchrec}
