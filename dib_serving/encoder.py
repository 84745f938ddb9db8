"""Feature values to rows of the embedding table, the same way for training and for scoring.

A vocabulary is a list of hashes of text values, and belongs to one model.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from safetensors.numpy import load, save

from dib_model.batch import COLUMNS, NULL, PADDING, PAIR, UNSEEN, Batch, Layout
from dib_serving.kinds import KINDS

TRANSPOSED_ROWS = 512  # at once, to stay in cache
SINCE_FORMAT_5 = ("contexts", "ranker_scores", "counters")  # an earlier model has none of them


class Field(NamedTuple):
    name: str
    kind: str  # a key of `KINDS`


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


@dataclass(frozen=True)
class Encoder:
    fields: Sequence[Field]
    values: Sequence[NDArray]  # for each field, its vocabulary or the edges between its bins
    widths: Sequence[int]
    positions: NDArray[np.int64]  # ascending
    entities: Sequence[str]  # what each field describes
    contexts: Sequence[str] = ()  # those that have attention of their own
    ranker_scores: Sequence[float] = ()  # evenly spaced quantiles of the logging ranker's score
    counters: Sequence[str] = ()  # the fields that count earlier days' rows

    @cached_property
    def layout(self) -> Layout:
        sizes = (
            KINDS[field.kind].row_count(values)
            for field, values in zip(self.fields, self.values, strict=True)
        )
        return Layout(
            tuple(sizes),
            tuple(self.widths),
            tuple(self.entities),
            positions=len(self.positions) + 1,
            contexts=len(self.contexts) + 1,
            has_ranker_score=bool(self.ranker_scores),
            counters=tuple(n for n, field in enumerate(self.fields) if field.name in self.counters),
            numeric=tuple(n for n, field in enumerate(self.fields) if KINDS[field.kind].is_ordered),
        )

    @cached_property
    def indexes(self) -> list[pd.Index]:
        return [pd.Index(values) for values in self.values]

    @property
    def single_entity_fields(self) -> list[str]:
        return [f.name for f, side in zip(self.fields, self.entities, strict=True) if side != PAIR]

    def names(self, *entities: str) -> list[str]:
        """Of all fields, or of those that describe one of `sides`."""
        every = zip(self.fields, self.entities, strict=True)
        return [field.name for field, side in every if side in entities or not entities]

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
            else:
                known, out = self.indexes[number], slots[start : start + width]
                KINDS[field.kind].encode(whole(column), known, offset, out)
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

    def dumps(self) -> tuple[str, bytes]:
        arrays = {str(n): values for n, values in enumerate(self.values)}
        described = {name: getattr(self, name) for name in ("fields", "widths", *SINCE_FORMAT_5)}
        description = json.dumps(described | {"sides": self.entities})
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
