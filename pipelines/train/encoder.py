"""Feature values to rows of the embedding table, the same way for training and for scoring.

Spark hashes each text value, so that only numbers cross into Python. A vocabulary is a list of
such hashes, and belongs to one model.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import Column
from pyspark.sql import functions as F
from safetensors.numpy import load, save

from dib_model.batch import COLUMNS, NULL, PADDING, PAIR, RESERVED_ROWS, UNSEEN, Batch, Layout
from pipelines.features.declared import Field

NULL_HASH = 42  # Spark's xxhash64 of null is its seed


def hashed(fields: Sequence[Field], max_list_length: int) -> list[Column]:
    """The columns that `Encoder.ids` takes."""

    def of(field: Field) -> Column:
        if field.kind == "multi":
            return F.transform(F.slice(field.name, 1, max_list_length), lambda v: F.xxhash64(v))
        return F.col(field.name) if field.kind == "numeric" else F.xxhash64(field.name)

    return [of(field).alias(f"_{number}") for number, field in enumerate(fields)]


@dataclass(frozen=True)
class Encoder:
    fields: Sequence[Field]
    values: Sequence[NDArray]  # for each field, its vocabulary or the edges between its bins
    widths: Sequence[int]
    positions: NDArray[np.int64]  # ascending
    sides: Sequence[str]  # what each field describes

    @cached_property
    def layout(self) -> Layout:
        sizes = (
            RESERVED_ROWS + len(values) + (field.kind == "numeric")
            for field, values in zip(self.fields, self.values, strict=True)
        )
        return Layout(tuple(sizes), tuple(self.widths), tuple(self.sides), len(self.positions) + 1)

    @cached_property
    def _indexes(self) -> list[pd.Index]:
        return [pd.Index(values) for values in self.values]

    @property
    def one_sided_fields(self) -> list[str]:
        return [f.name for f, side in zip(self.fields, self.sides, strict=True) if side != PAIR]

    def columns(self, *sides: str) -> list[Column]:
        """Of all fields, or of those that describe one of `sides`."""
        every = zip(hashed(self.fields, max(self.widths)), self.sides, strict=True)
        return [column for column, side in every if side in sides or not sides]

    def context(self, rows: pa.Table | pa.RecordBatch) -> dict[str, NDArray]:
        """Those of a batch's other columns that `rows` has, each after an underscore."""
        given = {name: rows[f"_{name}"] for name in COLUMNS if f"_{name}" in rows.column_names}
        found = {name: np.array(c.fill_null(0), COLUMNS[name]) for name, c in given.items()}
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
            column, width = columns.get(f"_{number}"), self.widths[number]
            if column is None:
                slots[start] = offset + UNSEEN
            elif field.kind == "multi":
                slots[start] = offset + NULL
                column = pc.list_slice(column, 0, width)
                row = np.asarray(pc.list_parent_indices(column))
                place = np.arange(len(row)) - np.searchsorted(row, row)
                slots[start + place, row] = offset + self._codes(number, pc.list_flatten(column))
            else:
                slots[start] = offset + self._codes(number, column)
            start += width
        return np.ascontiguousarray(slots.T)

    def position_codes(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """A position that training never saw is taken as the nearest one above it on the page."""
        position = np.asarray(column.fill_null(-1))
        code = np.searchsorted(self.positions, position, side="right").clip(1, None)
        return np.where(position < 0, 0, code).clip(0, len(self.positions))

    def _codes(self, number: int, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        values = np.asarray(column)
        if self.fields[number].kind == "numeric":
            bins = np.searchsorted(self.values[number], values, side="left")
            return np.where(np.isnan(values), NULL, RESERVED_ROWS + bins)
        found = self._indexes[number].get_indexer(values)
        unknown = np.where(values == NULL_HASH, NULL, UNSEEN)
        return np.where(found < 0, unknown, RESERVED_ROWS + found)

    def dumps(self) -> tuple[str, bytes]:
        arrays = {str(n): values for n, values in enumerate(self.values)}
        description = json.dumps(
            {"fields": self.fields, "widths": self.widths, "sides": self.sides}
        )
        return description, save(arrays | {"positions": self.positions})

    @staticmethod
    def loads(description: str, content: bytes) -> "Encoder":
        parts, arrays = json.loads(description), load(content)
        fields = [Field(*field) for field in parts["fields"]]
        values = [arrays[str(number)] for number in range(len(fields))]
        return Encoder(fields, values, parts["widths"], arrays["positions"], parts["sides"])
