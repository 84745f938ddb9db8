"""Feature values to rows of the embedding table, the same way for training and for scoring.

A vocabulary is a list of hashes of text values, and belongs to one model.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, repeat
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from safetensors.numpy import load, save
from xxhash import xxh64_intdigest

from dib_model.batch import COLUMNS, NULL, PADDING, PAIR, RESERVED_ROWS, UNSEEN, Batch, Layout

HASH_SEED = 42  # as in Spark's xxhash64
TRANSPOSED_ROWS = 512  # at once, to stay in cache
SINCE_FORMAT_5 = ("contexts", "ranker_scores", "counters")  # an earlier model has none of them

Kind = Literal["categorical", "numeric", "multi"]


class Field(NamedTuple):
    name: str
    kind: Kind


def hashed(texts: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The hashes of the distinct values, and each row's place among them: for null, one beyond."""
    encoded = pc.dictionary_encode(texts)
    values = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    hashes = np.fromiter(map(xxh64_intdigest, values, repeat(HASH_SEED)), np.uint64, len(values))
    return hashes.view(np.int64), np.asarray(encoded.indices.fill_null(len(values)))


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def first_values(lists: pa.Array, most: int) -> tuple[pa.Array, NDArray, NDArray]:
    """The first `most` values of each list, with each one's row and its place in the list."""
    row = np.asarray(pc.list_parent_indices(lists))
    lengths = np.bincount(row, minlength=len(lists))
    place = np.arange(len(row)) - (lengths.cumsum() - lengths)[row]
    kept = place < most
    return pc.list_flatten(lists).filter(kept), row[kept], place[kept]


@dataclass(frozen=True)
class Encoder:
    fields: Sequence[Field]
    values: Sequence[NDArray]  # for each field, its vocabulary or the edges between its bins
    widths: Sequence[int]
    positions: NDArray[np.int64]  # ascending
    sides: Sequence[str]  # what each field describes
    contexts: Sequence[str] = ()  # those that have attention of their own
    ranker_scores: Sequence[float] = ()  # evenly spaced quantiles of the logging ranker's score
    counters: Sequence[str] = ()  # the fields that count earlier days' rows

    @cached_property
    def layout(self) -> Layout:
        sizes = (
            RESERVED_ROWS + len(values) + (field.kind == "numeric")
            for field, values in zip(self.fields, self.values, strict=True)
        )
        return Layout(
            tuple(sizes),
            tuple(self.widths),
            tuple(self.sides),
            positions=len(self.positions) + 1,
            contexts=len(self.contexts) + 1,
            has_ranker_score=bool(self.ranker_scores),
            counters=tuple(n for n, field in enumerate(self.fields) if field.name in self.counters),
            numeric=tuple(n for n, field in enumerate(self.fields) if field.kind == "numeric"),
        )

    @cached_property
    def indexes(self) -> list[pd.Index]:
        return [pd.Index(values) for values in self.values]

    @property
    def one_sided_fields(self) -> list[str]:
        return [f.name for f, side in zip(self.fields, self.sides, strict=True) if side != PAIR]

    def names(self, *sides: str) -> list[str]:
        """Of all fields, or of those that describe one of `sides`."""
        every = zip(self.fields, self.sides, strict=True)
        return [field.name for field, side in every if side in sides or not sides]

    def context(self, rows: pa.Table | pa.RecordBatch) -> dict[str, NDArray]:
        """Those of a batch's other columns that `rows` has, each after an underscore."""
        given = {name: rows[f"_{name}"] for name in COLUMNS if f"_{name}" in rows.column_names}
        coded = {"context": self.context_codes, "ranker_score": self.ranker_standing}
        found = {
            name: np.array(coded[name](c) if name in coded else c.fill_null(0), COLUMNS[name])
            for name, c in given.items()
        }
        if "position" in rows.column_names:
            found["position"] = self.position_codes(rows["position"])
        return found

    def batch(self, rows: pa.Table | pa.RecordBatch) -> Batch:
        from torch import from_numpy

        columns = {name: from_numpy(values) for name, values in self.context(rows).items()}
        return Batch.of(from_numpy(self.ids(rows)), **columns)

    def ids(self, rows: pa.Table | pa.RecordBatch) -> NDArray[np.int32]:
        """[rows, slots]. A field that `rows` lacks counts as unseen."""
        slots = np.full((sum(self.widths), len(rows)), PADDING, np.int32)
        columns, start = dict(zip(rows.column_names, rows.columns, strict=True)), 0
        for number, (field, offset) in enumerate(
            zip(self.fields, self.layout.offsets, strict=False)
        ):
            column, width = columns.get(field.name), self.widths[number]
            if column is None:
                slots[start] = offset + UNSEEN
            elif column.null_count == len(column):
                slots[start] = offset + NULL
            elif field.kind == "multi":
                slots[start] = offset + NULL
                values, row, place = first_values(whole(column), width)
                slots[start + place, row] = self._rows(number, offset, values)
            else:
                slots[start] = self._rows(number, offset, whole(column))
            start += width
        ids = np.empty(slots.shape[::-1], np.int32)
        for first in range(0, len(rows), TRANSPOSED_ROWS):
            ids[first : first + TRANSPOSED_ROWS] = slots[:, first : first + TRANSPOSED_ROWS].T
        return ids

    def codes(self, ids: NDArray) -> NDArray[np.int64]:
        """From `ids` to [rows, fields]: each value's row within its field. Of a list, the first."""
        first_slots = list(accumulate(self.widths, initial=0))[:-1]
        return ids[:, first_slots] - np.array(self.layout.offsets[:-1], np.int64)

    def position_codes(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """A position that training never saw is taken as the nearest one above it on the page."""
        position = np.asarray(column.fill_null(-1))
        code = np.searchsorted(self.positions, position, side="right").clip(1, None)
        return np.where(position < 0, 0, code).clip(0, len(self.positions))

    def context_codes(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """A context that training rarely saw, or never, has code 0."""
        found = pc.index_in(column.cast(pa.string()), pa.array(self.contexts, pa.string()))
        return np.asarray(found.fill_null(-1), np.int64) + 1

    def ranker_standing(self, column: pa.Array | pa.ChunkedArray) -> NDArray:
        """The share of the training rows that the logging ranker scored lower, or 0 for a null."""
        scores, quantiles = np.asarray(column, float), np.asarray(self.ranker_scores)
        below, up_to = quantiles.searchsorted(scores), quantiles.searchsorted(scores, "right")
        standing = (below + up_to + 1) / (2 * len(quantiles) + 2)
        return np.where(np.isnan(scores) | (len(quantiles) == 0), 0, standing)

    def _rows(self, number: int, offset: int, column: pa.Array) -> NDArray:
        if self.fields[number].kind == "numeric":
            values = np.asarray(column)
            bins = np.searchsorted(self.values[number], values, side="left")
            return offset + np.where(np.isnan(values), NULL, RESERVED_ROWS + bins)
        hashes, places = hashed(column)
        found = self.indexes[number].get_indexer(hashes)
        codes = np.append(np.where(found < 0, UNSEEN, RESERVED_ROWS + found), NULL)
        return (offset + codes).astype(np.int32).take(places)

    def dumps(self) -> tuple[str, bytes]:
        arrays = {str(n): values for n, values in enumerate(self.values)}
        described = ("fields", "widths", "sides", *SINCE_FORMAT_5)
        description = json.dumps({name: getattr(self, name) for name in described})
        return description, save(arrays | {"positions": self.positions})

    @staticmethod
    def loads(description: str, content: bytes) -> Encoder:
        parts, arrays = json.loads(description), load(content)
        fields = [Field(*field) for field in parts["fields"]]
        values = [arrays[str(number)] for number in range(len(fields))]
        later = {name: parts.get(name, ()) for name in SINCE_FORMAT_5}
        return Encoder(
            fields, values, parts["widths"], arrays["positions"], parts["sides"], **later
        )
