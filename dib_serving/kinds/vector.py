"""A field whose value is a vector, such as a pretrained embedding. The model reads its numbers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dib_model.batch import NULL, RESERVED_ROWS, UNSEEN
from dib_serving.kinds.base import Kind, as_steps
from dib_serving.parsing import TextOps, is_missing

MAX_LENGTH, MAX_COMPONENTS = 4096, 64
# The components' variances add up to the square of this. It is large, so that what a vector can
# explain is learned from it and not from the item's id.
SPREAD = 5.0


class Vector(Kind):
    """It keeps [length, 1 + components]: the mean vector, and then the principal components."""

    order, arrow_type, sample_rows = 3, pa.list_(pa.float64()), 10_000
    problem = f"are not lists of up to {MAX_LENGTH:,} numbers, such as [0.1, -0.3]; mend them"
    tolerates_few = True

    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        """A part that is no number is left out, so the vector has a wrong length and is unseen."""
        return ops.each(parts(ops, text), ops.to_float)

    def is_unreadable(self, ops: TextOps, text: Any, separator: str) -> Any:
        count = ops.size(self.parse(ops, text, separator))
        written = ops.each(parts(ops, text), lambda part: ops.case((ops.length(part) > 0, part)))
        is_wrong = (count < ops.size(written)) | (count > MAX_LENGTH)
        return ops.case((is_missing(ops, text), False), otherwise=is_wrong)

    def read(self, value: Any, separator: str) -> list[float] | None:
        """Take a sequence of numbers, as well as text."""
        if isinstance(value, str | bytes) or not np.iterable(value):
            return super().read(value, separator)
        return np.asarray(value, float).tolist()

    def fit(self, sample: pa.ChunkedArray, bins: int) -> NDArray:
        """Only vectors of the commonest length count, and each distinct one counts once."""
        column = sample.combine_chunks()
        counts = np.bincount(lengths(column), minlength=1)
        counts[0] = 0
        vectors = np.unique(as_matrix(column, int(counts.argmax()))[1], axis=0)
        if len(vectors) < 2:
            return np.zeros((0, 1))
        mean = vectors.mean(0)
        centred = vectors - mean
        variances, directions = np.linalg.eigh(centred.T @ centred / len(vectors))
        kept = slice(None, -MAX_COMPONENTS - 1, -1)
        scale = SPREAD / np.sqrt(variances[kept].sum())
        return np.ascontiguousarray(np.column_stack([mean, scale * directions[:, kept]]))

    def number_count(self, known: NDArray) -> int:
        return known.shape[1] - 1

    def row_count(self, known: NDArray) -> int:
        return RESERVED_ROWS + 1

    def encode(self, column: pa.Array, known: NDArray, offset: int, out: NDArray) -> None:
        is_usable, vectors = as_matrix(column, len(known))
        others = np.where(lengths(column) == 0, NULL, UNSEEN)
        out[0] = offset + np.where(is_usable, RESERVED_ROWS, others)
        out[1:, is_usable] = as_steps((vectors - known[:, 0]) @ known[:, 1:], SPREAD).T

    def merged(self, known: NDArray, earlier: NDArray, limit: int) -> NDArray:
        return known

    def earlier_places(self, known: NDArray, earlier: NDArray) -> NDArray:
        return np.zeros(1, np.int64)


def parts(ops: TextOps, text: Any) -> Any:
    """Split a vector as JSON, numpy, PostgreSQL or a plain list writes it. Parts may be empty."""
    return ops.split(ops.replace(text, r"""[\s,;|\[\]{}()"']+""", " "), " ")


def lengths(column: pa.Array) -> NDArray:
    return np.asarray(pc.list_value_length(column).fill_null(0))


def as_matrix(column: pa.Array, length: int) -> tuple[NDArray[np.bool_], NDArray]:
    """Return which rows are vectors of `length` finite numbers, and those as [vectors, length]."""
    is_usable = (lengths(column) == length) & (length > 0)
    numbers = np.asarray(pc.list_flatten(column.filter(is_usable)), float)
    vectors = numbers.reshape(is_usable.sum(), length)
    is_finite = np.isfinite(vectors).all(1)
    is_usable[is_usable.copy()] = is_finite
    return is_usable, vectors[is_finite]


KIND = Vector()
