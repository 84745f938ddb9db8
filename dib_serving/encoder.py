"""Turns feature values into rows of the embedding table, the same way for training and scoring.

A vocabulary is a list of hashes of text values, and belongs to one model.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from safetensors.numpy import load, save

from dib_model.batch import COLUMNS, ITEM_ID, NULL, PADDING, UNSEEN, Batch, Head, Layout
from dib_serving.kinds import KINDS

TRANSPOSED_ROWS = 512  # so many rows are transposed at a time, to stay in the CPU's cache
# A model that was saved in an earlier format has none of these attributes.
SINCE_FORMAT_5 = ("contexts", "ranker_scores", "counters", "item_lists", "heads")


class Field(NamedTuple):
    """One input of the model."""

    name: str
    kind: str  # a key of `KINDS`


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the column as one contiguous array. A single chunk is not copied."""
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


@dataclass(frozen=True)
class Encoder:
    """One model's vocabularies, and the methods that turn Arrow rows into that model's inputs."""

    fields: Sequence[Field]
    values: Sequence[NDArray]  # for each field, its vocabulary or its bins' edges, ascending
    widths: Sequence[int]  # for each field, how many slots (columns of ids) it takes in a batch
    positions: NDArray[np.int64]  # the positions that training saw, in ascending order
    entities: Sequence[str]  # what each field describes
    contexts: Sequence[str] = ()  # the contexts whose attention is learned separately
    ranker_scores: Sequence[float] = ()  # evenly spaced quantiles of the logging ranker's score
    counters: Sequence[str] = ()  # the fields that count earlier days' rows
    item_lists: Sequence[str] = ()  # the lists of items, which share the embeddings of `item_id`
    heads: Sequence[Head] = ()

    @cached_property
    def layout(self) -> Layout:
        """Return the sizes and kinds of the inputs, from which the model is built.

        Positions and contexts each have one extra code, 0, which stands for an unknown one.
        """
        sizes = (
            KINDS[field.kind].row_count(values)
            for field, values in zip(self.fields, self.values, strict=True)
        )
        kinds = [KINDS[field.kind] for field in self.fields]
        return Layout(
            tuple(sizes),
            tuple(self.widths),
            tuple(self.entities),
            positions=len(self.positions) + 1,
            contexts=len(self.contexts) + 1,
            has_ranker_score=bool(self.ranker_scores),
            counters=tuple(n for n, field in enumerate(self.fields) if field.name in self.counters),
            numeric=tuple(n for n, kind in enumerate(kinds) if kind.is_ordered),
            with_numbers=tuple(
                n for n, k in enumerate(kinds) if self.widths[n] > 1 and not k.is_list
            ),
            borrowing=tuple(n for n, f in enumerate(self.fields) if f.name in self.item_lists),
            heads=tuple(map(Head._make, self.heads)),
        )

    def names(self, *entities: str) -> list[str]:
        """Return the names of the fields that describe one of `entities`, or of all by default."""
        pairs = zip(self.fields, self.entities, strict=True)
        return [field.name for field, entity in pairs if entity in entities or not entities]

    def context(self, rows: pa.Table | pa.RecordBatch) -> dict[str, NDArray]:
        """Return a batch's columns other than `ids`, by name, as far as `rows` has them.

        In `rows`, each name but `position` starts with an underscore, as in `_label`. The position,
        the context and the ranker's score are encoded. In other columns a null becomes 0.
        """
        columns = {name: rows[f"_{name}"] for name in COLUMNS if f"_{name}" in rows.column_names}
        encoders = {"context": self.context_codes, "ranker_score": self.ranker_score_percentile}
        arrays = {
            name: np.array(
                encoders[name](column) if name in encoders else column.fill_null(0), COLUMNS[name]
            )
            for name, column in columns.items()
        }
        if "position" in rows.column_names:
            arrays["position"] = self.position_codes(rows["position"])
        return arrays

    def batch(self, rows: pa.Table | pa.RecordBatch) -> Batch:
        """Encode the rows as a batch of tensors. Only this method needs torch."""
        from torch import from_numpy

        columns = {name: from_numpy(values) for name, values in self.context(rows).items()}
        return Batch.of(from_numpy(self.ids(rows)), **columns)

    def ids(self, rows: pa.Table | pa.RecordBatch) -> NDArray[np.int32]:
        """Return each value's rows of the embedding table and its numbers, as [rows, slots].

        A field that `rows` lacks counts as unseen. Slots that a field does not fill hold `PADDING`.
        """
        slots = np.full((sum(self.widths), len(rows)), PADDING, np.int32)
        columns, start = dict(zip(rows.column_names, rows.columns, strict=True)), 0
        offsets = self.layout.offsets
        for number, (field, width) in enumerate(zip(self.fields, self.widths, strict=True)):
            owner = self.entities.index(ITEM_ID) if field.name in self.item_lists else number
            column, offset = columns.get(field.name), offsets[owner]
            if column is None:
                slots[start] = offset + UNSEEN
            elif column.null_count == len(column):
                slots[start] = offset + NULL
            else:
                known, out = self.values[owner], slots[start : start + width]
                KINDS[field.kind].encode(whole(column), known, offset, out)
            start += width
        ids = np.empty(slots.shape[::-1], np.int32)
        for first in range(0, len(rows), TRANSPOSED_ROWS):
            ids[first : first + TRANSPOSED_ROWS] = slots[:, first : first + TRANSPOSED_ROWS].T
        return ids

    def codes(self, ids: NDArray) -> NDArray[np.int64]:
        """Convert `ids` to each value's row within its own field, with the shape [rows, fields].

        For a field that holds a list, only the first value is converted.
        """
        first_slots = list(accumulate(self.widths, initial=0))[:-1]
        return ids[:, first_slots] - np.array(self.layout.offsets[:-1], np.int64)

    def position_codes(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """Return each position's number among `positions`, counting from 1, or 0 for a null.

        A position that training never saw is taken as the nearest one above it on the page.
        """
        position = np.asarray(column.fill_null(-1))
        code = np.searchsorted(self.positions, position, side="right").clip(1, None)
        return np.where(position < 0, 0, code).clip(0, len(self.positions))

    def context_codes(self, column: pa.Array | pa.ChunkedArray) -> NDArray[np.int64]:
        """Return each context's number among `contexts`, counting from 1.

        A null, or a context that training saw rarely or never, has code 0.
        """
        index = pc.index_in(column.cast(pa.string()), pa.array(self.contexts, pa.string()))
        return np.asarray(index.fill_null(-1), np.int64) + 1

    def ranker_score_percentile(self, column: pa.Array | pa.ChunkedArray) -> NDArray:
        """Return the share of the training rows that the logging ranker scored below each score.

        Ties count half. The share is strictly between 0 and 1, so that 0 can stand for a null, or
        for a model that was trained without these scores.
        """
        scores, quantiles = np.asarray(column, float), np.asarray(self.ranker_scores)
        below, up_to = quantiles.searchsorted(scores), quantiles.searchsorted(scores, "right")
        share = (below + up_to + 1) / (2 * len(quantiles) + 2)
        return np.where(np.isnan(scores) | (len(quantiles) == 0), 0, share)

    def dumps(self) -> tuple[str, bytes]:
        """Serialise the encoder as a JSON description and the bytes of a safetensors file."""
        arrays = {str(n): values for n, values in enumerate(self.values)}
        attributes = {name: getattr(self, name) for name in ("fields", "widths", *SINCE_FORMAT_5)}
        description = json.dumps(attributes | {"sides": self.entities})
        return description, save(arrays | {"positions": self.positions})

    @staticmethod
    def loads(description: str, content: bytes) -> Encoder:
        """Rebuild an encoder from the two values that `dumps` returned."""
        parts, arrays = json.loads(description), load(content)
        fields = [Field(*field) for field in parts["fields"]]
        values = [arrays[str(number)] for number in range(len(fields))]
        newer_attributes = {name: parts.get(name, ()) for name in SINCE_FORMAT_5}
        return Encoder(
            fields, values, parts["widths"], arrays["positions"], parts["sides"], **newer_attributes
        )
