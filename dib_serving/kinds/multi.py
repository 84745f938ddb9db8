"""A field whose value is a list of names, such as tags. The model takes their mean embedding."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dib_model.batch import NULL
from dib_serving.kinds import categorical
from dib_serving.kinds.base import Kind
from dib_serving.parsing import TextOps, items

MAX_VALUES = 10_000


class Multi(Kind):
    order, arrow_type, is_list = 2, pa.list_(pa.string()), True
    problem = f"are lists of over {MAX_VALUES:,}, the limit; cut them"

    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        return items(ops, text, separator)

    def is_unreadable(self, ops: TextOps, text: Any, separator: str) -> Any:
        return (ops.length(text) > MAX_VALUES) & (
            ops.size(items(ops, text, separator)) > MAX_VALUES
        )

    def read(self, value: Any, separator: str) -> list[str] | None:
        """Take a Python sequence, as well as text."""
        if isinstance(value, str | bytes) or not np.iterable(value):
            return super().read(value, separator)
        return [name for part in value if (name := categorical.KIND.read(part, separator))]

    def tokens(self, column: pa.Array, max_length: int) -> pa.Array:
        return first_values(column, max_length)[0]

    def encode(self, column: pa.Array, known: NDArray, offset: int, out: NDArray) -> None:
        values, row, place = first_values(column, len(out))
        super().encode(values, known, offset, codes := np.empty((1, len(values)), np.int32))
        out[0] = offset + NULL
        out[place, row] = codes[0]


def first_values(lists: pa.Array, max_length: int) -> tuple[pa.Array, NDArray, NDArray]:
    """Return the first values of each list, with each one's row and its place in its list."""
    row = np.asarray(pc.list_parent_indices(lists))
    lengths = np.bincount(row, minlength=len(lists))
    place = np.arange(len(row)) - (lengths.cumsum() - lengths)[row]
    is_kept = place < max_length
    return pc.list_flatten(lists).filter(is_kept), row[is_kept], place[is_kept]


KIND = Multi()
