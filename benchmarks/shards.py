"""The training benchmarks' rows as an export in Parquet, and a pass over them."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks.workload import BATCH_SIZE, skewed_batch
from dib_model.batch import COLUMNS, Layout
from dib_model.step import Stepper
from dib_serving.encoder import Encoder
from pipelines.stages.train.reader import Shard
from pipelines.stages.train.shards import CHUNK_ROWS, ShardSet, packed, write_chunk
from pipelines.stages.train.store import save_part

EPOCH_ROWS = 10**8  # what the steppers are told


class Pass(NamedTuple):
    seconds: float
    waited: float  # for data


def write_export(folder: str, layout: Layout, rows: int, ranks: int) -> ShardSet:
    save_part(folder, "encoder", *Encoder([], [], [], np.zeros(0, np.int64), []).dumps())
    rng, starts = np.random.default_rng(0), range(0, rows, CHUNK_ROWS)
    chunks = {chunk: min(CHUNK_ROWS, rows - start) for chunk, start in enumerate(starts)}
    for chunk, count in chunks.items():
        batch = skewed_batch(layout, rng, count)
        columns = {f"_{name}": getattr(batch, name).numpy() for name in COLUMNS} | {
            "_ids": packed(batch.ids.numpy()),
            "_propensity": np.ones(count),
            "_split": pa.repeat("all", count),
            "_chunk": pa.repeat(chunk, count),
            "position": batch.position.numpy(),
        }
        write_chunk(folder, ranks, pa.table(columns))
    return ShardSet(f"{folder}/all", ranks, chunks)


def one_pass(
    stepper: Stepper, export: ShardSet, rank: int = 0, batch_size: int = BATCH_SIZE
) -> Pass:
    """Through Petastorm, as training reads."""
    started, stepping = time.perf_counter(), 0.0
    shard = Shard(export, rank, sum(stepper.model.layout.widths))
    for batch, global_rows in shard.batches(batch_size, seed=0, epoch=0):
        before = time.perf_counter()
        stepper.step(batch, global_rows)
        stepping += time.perf_counter() - before
    seconds = time.perf_counter() - started
    return Pass(seconds, seconds - stepping)
