"""Write the encoded rows to Parquet as shuffled, equal shards, for Petastorm to read.

A hash of each row's id puts it in a chunk and orders it there. A chunk is one file, with a row
group for each rank. Row j of a chunk goes to rank (j + chunk) mod ranks. So the chunks do not
depend on the number of ranks, and each rank's share of a chunk is the same to within one row.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from dib_model.batch import BY_HEAD, COLUMNS
from pipelines.runtime import storage
from pipelines.stages.train.field_reader import ROW_LOCATION, with_fields
from pipelines.stages.train.store import load_encoder

CHUNK_ROWS = 2**16
BATCH_ROWS = 2**13  # this many encoded rows are handed back to Spark at once


@dataclass(frozen=True)
class ShardSet:
    """Describes the shards of one split, which have a Parquet file for each chunk."""

    folder: str
    ranks: int
    chunks: dict[int, int]  # each chunk's number of rows
    weight: float = 0  # the sum of 1 / propensity
    heads: int = 0

    @property
    def rows(self) -> int:
        return sum(self.chunks.values())

    def file(self, chunk: int) -> str:
        return f"{self.folder}/chunk{chunk}.parquet"

    def rows_of(self, chunk: int, rank: int) -> np.ndarray:
        """Return the indexes, within the chunk, of the rows that this rank holds."""
        return np.arange((rank - chunk) % self.ranks, self.chunks[chunk], self.ranks)


def head_columns(heads: int) -> list[str]:
    """Return the names under which a batch's columns `BY_HEAD` are stored, one for each head."""
    return [f"{name}{head}" for name in BY_HEAD for head in range(heads)]


def encoded(rows: DataFrame, kept: Sequence[str], folder: str) -> DataFrame:
    """Return the `kept` columns, and `_ids`: the row's fields as encoded by the encoder in
    `folder`.

    `rows` must have row locations, from `with_row_location`.
    """

    def encode(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        encoder = load_encoder(folder)
        for table in with_fields(batches, encoder.names()):
            ids = encoder.ids(table)
            for start in range(0, len(ids), BATCH_ROWS):
                batch_rows = slice(start, start + BATCH_ROWS)
                part = table.select(kept)[batch_rows].append_column("_ids", packed(ids[batch_rows]))
                yield from part.to_batches()

    schema = StructType(list(rows.select(*kept).schema)).add("_ids", "binary")
    return rows.select(*kept, *ROW_LOCATION).mapInArrow(encode, schema)


def packed(ids: np.ndarray) -> pa.Array:
    """Pack each row's ids into one binary value.

    Spark and Petastorm move that far faster than a list.
    """
    kind = pa.binary(ids[0].nbytes)
    return pa.Array.from_buffers(kind, len(ids), [None, pa.py_buffer(ids)]).cast(pa.binary())


def unpacked(rows: Iterable[bytes], slots: int) -> np.ndarray:
    """Turn the binary values from `packed` back into an array of ids [rows, slots]."""
    return np.frombuffer(bytearray().join(rows), np.int32).reshape(-1, slots)


def write_shards(
    splits: DataFrame, counts: dict[str, int], folder: str, ranks: int, heads: int = 0
) -> dict[str, ShardSet]:
    """Write rows from `encoded` as shards, and return a `ShardSet` for each value of `_split`.

    `counts` has each split's number of rows.
    """
    chunk_counts = F.create_map(
        *(F.lit(x) for split, rows in counts.items() for x in (split, math.ceil(rows / CHUNK_ROWS)))
    )
    rows = splits.select(
        "_split",
        F.pmod("_key", chunk_counts[F.col("_split")]).alias("_chunk"),
        *(name if name == "position" else f"_{name}" for name in COLUMNS),
        *(f"_{name}" for name in head_columns(heads)),
        "_ids",
    )

    def write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for chunk in tables_by_chunk(batches):
            yield from write_chunk(folder, ranks, chunk).to_batches()

    rows = rows.repartition("_split", "_chunk").sortWithinPartitions("_split", "_chunk")
    written = rows.mapInArrow(write, "split string, chunk long, rows long, weight double")
    chunk_totals = sorted(written.collect())
    shard_sets = {}
    for split in counts:
        split_chunks = [row for row in chunk_totals if row.split == split]
        sizes = {row.chunk: row.rows for row in split_chunks}
        weight = sum(row.weight for row in split_chunks)
        shard_sets[split] = ShardSet(f"{folder}/{split}", ranks, sizes, weight, heads)
    return shard_sets


def tables_by_chunk(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield each chunk's rows as one table, from batches that are sorted by split and chunk."""

    def runs(batch: pa.RecordBatch) -> Iterator[tuple[tuple, pa.RecordBatch]]:
        splits, chunks = np.asarray(batch["_split"]), np.asarray(batch["_chunk"])
        starts = np.flatnonzero((splits[1:] != splits[:-1]) | (chunks[1:] != chunks[:-1])) + 1
        for start, stop in pairwise([0, *starts, len(batch)]):
            yield (splits[start], chunks[start]), batch[start:stop]

    for _, pieces in groupby(chain.from_iterable(map(runs, batches)), itemgetter(0)):
        yield pa.Table.from_batches(map(itemgetter(1), pieces))


def write_chunk(folder: str, ranks: int, table: pa.Table) -> pa.Table:
    """Deal the rows of one chunk to the ranks, and write each rank's as a row group, even if empty.

    Return one row with the split, the chunk, its number of rows and their sum of 1 / propensity.
    """
    encoder = load_encoder(folder)
    split, chunk = table["_split"][0].as_py(), table["_chunk"][0].as_py()
    order = np.argsort(np.asarray(table["_key"]))
    ids, context = table["_ids"].combine_chunks(), encoder.context(table)
    target = ShardSet(f"{folder}/{split}", ranks, {chunk: len(table)})
    by_head = {name: table[f"_{name}"] for name in head_columns(len(encoder.heads))}
    rows = pa.table({"ids": ids} | context | by_head)
    options = {"use_dictionary": False, "write_statistics": False}
    with (
        storage.open_file(target.file(chunk), "wb") as file,
        pq.ParquetWriter(file, rows.schema, **options) as writer,
    ):
        for rank in range(ranks):
            writer.write_table(rows.take(order[target.rows_of(chunk, rank)]))
    weight = (1 / context["propensity"][order].astype(float)).sum()
    return pa.table({"split": [split], "chunk": [chunk], "rows": [len(table)], "weight": [weight]})
