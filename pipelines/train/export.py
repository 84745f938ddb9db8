"""Encoded, shuffled, equal shards in Parquet, for Petastorm.

A hash of each row's id puts it in a chunk and orders it there. Row j of a chunk goes to rank
(j + chunk) mod ranks. So the chunks do not depend on the number of ranks, and each rank's share of
a chunk is the same to within one row.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.batch import COLUMNS
from pipelines import storage
from pipelines.train.encoder import Encoder
from pipelines.train.store import load_encoder

CHUNK_ROWS = 2**16


@dataclass(frozen=True)
class Export:
    folder: str
    ranks: int
    chunks: dict[int, int]  # each chunk's rows
    weight: float = 0  # the sum of 1 / propensity

    @property
    def rows(self) -> int:
        return sum(self.chunks.values())

    def file(self, chunk: int, rank: int) -> str:
        return f"{self.folder}/rank{rank}/chunk{chunk}.parquet"

    def rows_of(self, chunk: int, rank: int) -> np.ndarray:
        """The places in the chunk of this rank's rows."""
        return np.arange((rank - chunk) % self.ranks, self.chunks[chunk], self.ranks)


def export(
    splits: DataFrame,
    counts: dict[str, int],
    encoder: Encoder,
    folder: str,
    ranks: int,
) -> dict[str, Export]:
    """One export for each value of `_split`. `counts` has their rows; `folder` the encoder."""
    chunks = F.create_map(
        *(F.lit(x) for split, rows in counts.items() for x in (split, math.ceil(rows / CHUNK_ROWS)))
    )
    rows = splits.select(
        "_split",
        F.pmod("_key", chunks[F.col("_split")]).alias("_chunk"),
        *(name if name == "position" else f"_{name}" for name in COLUMNS),
        *encoder.columns(),
    )
    write = partial(write_chunk, folder, ranks)
    written = rows.groupBy("_split", "_chunk").applyInArrow(
        lambda table: write(table), "split string, chunk long, rows long, weight double"
    )
    found = sorted(written.collect())
    exports = {}
    for split in counts:
        own = [row for row in found if row.split == split]
        sizes = {row.chunk: row.rows for row in own}
        exports[split] = Export(f"{folder}/{split}", ranks, sizes, sum(row.weight for row in own))
    return exports


def write_chunk(folder: str, ranks: int, table: pa.Table) -> pa.Table:
    encoder = load_encoder(folder)
    split, chunk = table["_split"][0].as_py(), table["_chunk"][0].as_py()
    order = np.argsort(np.asarray(table["_key"]))
    ids, context = encoder.ids(table), encoder.context(table)
    target = Export(f"{folder}/{split}", ranks, {chunk: len(table)})
    for rank in range(ranks):
        if len(rows := order[target.rows_of(chunk, rank)]):
            # A row's ids as one binary value: Petastorm reads that far faster than a list.
            kind = pa.binary(ids.shape[1] * ids.itemsize)
            packed = pa.Array.from_buffers(kind, len(rows), [None, pa.py_buffer(ids[rows])])
            shard = {"ids": packed.cast(pa.binary())} | {n: v[rows] for n, v in context.items()}
            fs, path = storage.filesystem(target.file(chunk, rank))
            with fs.open(path, "wb") as file:
                pq.write_table(
                    pa.table(shard),
                    file,
                    row_group_size=len(rows),
                    use_dictionary=False,
                    write_statistics=False,
                )
    weight = (1 / context["propensity"][order].astype(float)).sum()
    return pa.table({"split": [split], "chunk": [chunk], "rows": [len(table)], "weight": [weight]})
