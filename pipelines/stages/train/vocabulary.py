"""Fit an encoder: all vocabularies in one pass over the rows, and all bin edges in another."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from dib_serving.encoder import Encoder, Field, whole
from dib_serving.kinds import KINDS
from dib_serving.kinds.base import hashed
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import CLICKED_ITEMS, IDS
from pipelines.stages.train.field_reader import ROW_LOCATION, with_fields
from pipelines.stages.train.settings import Train

COUNTS_AT_ONCE = 2**22  # a task holds about this many counts before it hands them to Spark


def fit_encoder(
    rows: DataFrame,
    count: int,
    entities: Mapping[Field, str],
    positions: Sequence[int],
    settings: Train,
) -> Encoder:
    """Return an encoder with each field's vocabulary or bin edges, and each list's width.

    `rows` must have row locations, and `count` is their number. `entities` maps the fields to
    encode to their entities, and `positions` are those that the attention curve has.
    """
    fields = list(entities)
    kinds = [KINDS[field.kind] for field in fields]
    values = vocabularies(rows, count, fields, settings)
    for size in {kind.sample_rows for kind in kinds} - {0}:
        names = {n: fields[n].name for n, kind in enumerate(kinds) if kind.sample_rows == size}
        is_drawn = F.pmod(F.xxhash64("event_id", F.lit("bins")), math.ceil(count / size)) == 0
        sample = rows.where(is_drawn).select(*names.values()).toArrow()
        values |= {n: kinds[n].fit(sample[name], settings.bins) for n, name in names.items()}

    widths = [1 + kind.number_count(values[n]) for n, kind in enumerate(kinds)]
    if lists := [n for n, kind in enumerate(kinds) if kind.is_list]:
        longest = rows.agg(*(F.max(F.size(fields[n].name)) for n in lists)).collect()[0]
        for n, size in zip(lists, longest, strict=True):
            widths[n] = min(max(size or 1, 1), settings.max_list_length)
    encoder = Encoder(
        fields,
        [values[n] for n in range(len(fields))],
        widths,
        np.array(positions, np.int64),
        list(entities.values()),
        item_lists=[field.name for field in fields if field == CLICKED_ITEMS],
    )
    if encoder.layout.offsets[-1] >= 2**31:
        raise DibError("the vocabularies hold over 2^31 values; lower train.max_vocabulary")
    return encoder


def extended_encoder(rows: DataFrame, count: int, encoder: Encoder, settings: Train) -> Encoder:
    """Add the values that are frequent in `rows` to the encoder's vocabularies, as far as they have
    room. Nothing else changes.

    Every user and item is added, since many reach `min_count` only over several days.
    """
    ids = [n for n, field in enumerate(encoder.fields) if field.name in IDS]
    values = list(encoder.values)
    for n, frequent in vocabularies(rows, count, encoder.fields, settings, ids).items():
        values[n] = KINDS[encoder.fields[n].kind].merged(
            values[n], frequent, settings.max_vocabulary
        )
    return replace(encoder, values=values)


def vocabularies(
    rows: DataFrame,
    count: int,
    fields: Sequence[Field],
    settings: Train,
    uncounted: Sequence[int] = (),
) -> dict[int, NDArray]:
    """Return the sorted hashes of the frequent values of each field that is not fitted, by number.

    The clicked items get none, since they share the item's.
    """
    text_fields = {n: field for n, field in enumerate(fields) if not KINDS[field.kind].sample_rows}
    counted = {n: field for n, field in text_fields.items() if field != CLICKED_ITEMS}
    frequent = frequent_values(rows, count, counted, settings, uncounted)
    field_numbers, hashes = np.asarray(frequent["field"]), np.asarray(frequent["hash"])
    return {n: np.sort(hashes[field_numbers == n]) for n in text_fields}


def frequent_values(
    rows: DataFrame,
    count: int,
    fields: Mapping[int, Field],
    settings: Train,
    uncounted: Sequence[int],
) -> pa.Table:
    """Return the `field` number and the `hash` of each value that occurs `min_count` times or more.

    Each field keeps only its `max_vocabulary` most frequent values. `count` is the number of rows.
    In the fields whose numbers are in `uncounted`, once is enough.
    """
    counting = partial(count_values, fields, settings.max_list_length)
    by_task = rows.select(*ROW_LOCATION).mapInArrow(
        lambda batches: counting(batches), "field int, hash long, count long"
    )
    counts = by_task.groupBy("field", "hash").agg(F.sum("count").alias("count"))
    kept = counts.where(
        (F.col("count") >= settings.min_count) | F.col("field").isin(list(uncounted))
    )
    has_lists = any(KINDS[field.kind].is_list for field in fields.values())
    max_possible_values = (
        count * (settings.max_list_length if has_lists else 1) // settings.min_count
    )
    if max(max_possible_values, count * bool(uncounted)) > settings.max_vocabulary:
        rank = F.row_number().over(Window.partitionBy("field").orderBy(F.desc("count"), "hash"))
        kept = kept.withColumn("rank", rank).where(F.col("rank") <= settings.max_vocabulary)
    return kept.select("field", "hash").toArrow()


def count_values(
    fields: Mapping[int, Field], max_list_length: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Count each field's values within one task, and yield rows of `field`, `hash` and `count`.

    Summing here leaves few counts for Spark to shuffle.
    """
    pending: list[pa.Table] = []

    def flush() -> list[pa.RecordBatch]:
        keys = pa.concat_tables(pending).group_by(["field", "hash"], use_threads=False)
        pending.clear()
        summed = keys.aggregate([("count", "sum")]).select(["field", "hash", "count_sum"])
        return summed.rename_columns(["field", "hash", "count"]).to_batches()

    for rows in with_fields(batches, [field.name for field in fields.values()]):
        for number, (name, kind) in fields.items():
            if (column := whole(rows[name])).null_count == len(column):
                continue
            hashes, places = hashed(KINDS[kind].tokens(column, max_list_length))
            counts = np.bincount(places, minlength=len(hashes))[: len(hashes)]
            field = np.full(len(hashes), number, np.int32)
            pending.append(
                pa.table({"field": field, "hash": hashes, "count": counts}).filter(counts > 0)
            )
        if sum(map(len, pending)) > COUNTS_AT_ONCE:
            yield from flush()
    if pending:
        yield from flush()
