"""Fitting an encoder: all vocabularies in one pass, and all bin edges in another."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config.schema import Train
from pipelines.errors import DibError
from pipelines.features.declared import Field
from pipelines.train.encoder import NULL_HASH, Encoder, hashed

SAMPLE_ROWS = 50_000  # for bin edges
BATCHES_PER_COUNT = 20


def fit_encoder(
    rows: DataFrame,
    count: int,
    sides: Mapping[Field, str],
    positions: Sequence[int],
    settings: Train,
) -> Encoder:
    """`count` is the number of `rows`, and `sides` has the fields. Partitioning does not matter."""
    fields = list(sides)
    inputs = rows.select("event_id", *hashed(fields, settings.max_list_length))
    numeric = [n for n, field in enumerate(fields) if field.kind == "numeric"]
    texts = [n for n, field in enumerate(fields) if field.kind != "numeric"]
    found = frequent_values(inputs.select(*(f"_{n}" for n in texts)), settings)
    of_field, hashes = np.asarray(found["field"]), np.asarray(found["hash"])
    values: dict[int, NDArray] = {n: np.sort(hashes[of_field == n]) for n in texts}

    lists = [n for n in texts if fields[n].kind == "multi"]
    longest = inputs.agg(*(F.max(F.size(f"_{n}")) for n in lists)).collect()[0] if lists else []
    widths = dict(zip(lists, longest, strict=True))

    if numeric:
        is_drawn = (
            F.pmod(F.xxhash64("event_id", F.lit("bins")), math.ceil(count / SAMPLE_ROWS)) == 0
        )
        sample = inputs.where(is_drawn).select(*(f"_{n}" for n in numeric)).toArrow()
        values |= {n: bin_edges(np.asarray(sample[f"_{n}"]), settings.bins) for n in numeric}

    numbers = range(len(fields))
    encoder = Encoder(
        fields,
        [values[n] for n in numbers],
        [max(widths.get(n, 1), 1) for n in numbers],
        np.array(positions, np.int64),
        list(sides.values()),
    )
    if encoder.layout.offsets[-1] >= 2**31:
        raise DibError("the vocabularies hold over 2^31 values; lower train.max_vocabulary")
    return encoder


def bin_edges(sample: NDArray, bins: int) -> NDArray:
    """A value up to and including an edge falls in that edge's bin. No bin is empty."""
    known = sample[~np.isnan(sample)]
    distinct = np.unique(known)
    if len(distinct) <= bins:
        return distinct[:-1]
    edges = np.quantile(known, np.arange(1, bins) / bins, method="lower")
    return np.unique(edges.clip(max=distinct[-2]))


def frequent_values(columns: DataFrame, settings: Train) -> pa.Table:
    """Each field's hashes that reach the minimum count, up to the cap, most frequent first."""
    partial = columns.mapInArrow(count_values, "field int, hash long, count long")
    counts = partial.groupBy("field", "hash").agg(F.sum("count").alias("count"))
    frequent = counts.where((F.col("count") >= settings.min_count) & (F.col("hash") != NULL_HASH))
    rank = F.row_number().over(Window.partitionBy("field").orderBy(F.desc("count"), "hash"))
    kept = frequent.withColumn("rank", rank).where(F.col("rank") <= settings.max_vocabulary)
    return kept.select("field", "hash").toArrow()


def count_values(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Count within a stretch of rows, so that few counts are left to shuffle."""
    batches = iter(batches)
    while stretch := list(islice(batches, BATCHES_PER_COUNT)):
        table = pa.Table.from_batches(stretch)
        for name, column in zip(table.column_names, table.columns, strict=True):
            is_list = pa.types.is_list(column.type)
            hashes, counts = pc.value_counts(
                pc.list_flatten(column) if is_list else column
            ).flatten()
            field = pa.repeat(pa.scalar(int(name[1:]), pa.int32()), len(hashes))
            yield pa.record_batch([field, hashes, counts], ["field", "hash", "count"])
