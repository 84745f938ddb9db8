"""An epoch of each method on the default model, with its validation, from rows in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from benchmarks.timing import seconds
from benchmarks.workload import shape, skewed_batch
from dib_model.batch import Batch
from dib_model.collectives import Collectives
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.settings import Settings, modules_in


@dataclass(frozen=True)
class Held:
    rows: Batch

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[tuple[Batch, int]]:
        for start in range(0, len(self), size):
            yield (batch := self.rows[start : start + size]), len(batch)


def measure(rows: int, fields: int) -> dict[str, float]:
    """`ratio` is the slowest method's time over that of `plain`."""
    torch.set_num_threads(1)
    layout, rng = shape(fields, None)[1], np.random.default_rng(0)
    layout = replace(layout, sizes=tuple(min(size, rows // 10) for size in layout.sizes))
    log = skewed_batch(layout, rng, rows)
    chance = torch.from_numpy(rng.uniform(0.01, 1, rows)).float()
    log = replace(
        log,
        **dict.fromkeys(["propensity", "clicks", "popularity", "own_popularity"], chance),
        uniform=(chance < 0.1).float(),
        key=torch.arange(rows),
        item=log.ids[:, 1].long(),
    )
    parts = Held(log[rows // 10 :]), Held(log[: rows // 10])

    def epoch(method: str, training: Held, validation: Held) -> None:
        model = Model(Settings(method=method, epochs=1, refit=False), layout)
        fit(model, training, validation, Collectives())

    epoch("plain", Held(log[:100]), Held(log[:100]))  # torch's own imports
    times = {f"{m}_seconds": seconds(epoch, m, *parts) for m in modules_in("methods")}
    return times | {"ratio": max(times.values()) / times["plain_seconds"]}
