"""What a kind of field must say: how its text is read, what is fitted, and how it is encoded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from dib_model.batch import NULL, NUMBER_STEP, RESERVED_ROWS, UNSEEN
from dib_serving.parsing import TextOps
from dib_serving.values import PYTHON, as_text

HASH_SEED = 42  # as in Spark's xxhash64
MAX_SPREADS = 5.0  # an outlier counts as this many standard deviations


def hashed(texts: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Return the hashes of the distinct values, and each row's place among them.

    A null's place is one beyond the last.
    """
    encoded = pc.dictionary_encode(texts)
    values = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    hashes = np.fromiter(map(xxh64_intdigest, values, repeat(HASH_SEED)), np.uint64, len(values))
    return hashes.view(np.int64), np.asarray(encoded.indices.fill_null(len(values)))


def places_in(vocabulary: NDArray[np.int64], hashes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return each hash's place in the sorted vocabulary, or -1 if it is not there."""
    if not len(vocabulary):
        return np.full(len(hashes), -1)
    places = vocabulary.searchsorted(hashes)
    return np.where(vocabulary.take(places, mode="clip") == hashes, places, -1)


class Kind(ABC):
    """By default a value is one token, and the vocabulary lists the frequent tokens' hashes.

    Such a kind needs only `parse`.
    """

    order = 100  # a model's fields are sorted by this
    arrow_type: pa.DataType = pa.string()  # of what `parse` gives
    is_list = False  # then a value takes several slots, up to `train.max_list_length`
    sample_rows = 0  # if there are any, it has no vocabulary, and `fit` is given about so many
    is_ordered = False  # then its neighbouring rows are kept alike
    # What is wrong with values for which `is_unreadable` holds, and how to mend them.
    problem = ""
    tolerates_few = False  # whether a few such values may count as missing

    @property
    def is_one_token(self) -> bool:
        return not (self.is_list or self.sample_rows)

    @abstractmethod
    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        """Read a value from its text: a Spark column in the pipeline, a string in the scorer."""

    def is_unreadable(self, ops: TextOps, text: Any, separator: str) -> Any:
        return False

    def column(self, values: Iterable[Any], separator: str) -> pa.Array:
        """Read the Python values that the scorer is given."""
        if isinstance(values, np.ndarray) and values.dtype != np.float32:
            values = values.tolist()
        return pa.array([self.read(value, separator) for value in values], self.arrow_type)

    def read(self, value: Any, separator: str) -> Any:
        return parse_value(self, value, separator)

    def tokens(self, column: pa.Array, max_length: int) -> pa.Array:
        """Return the tokens that are counted for the vocabulary."""
        return column

    def fit(self, sample: pa.ChunkedArray, bins: int) -> NDArray:
        """Return what the kind keeps in place of a vocabulary, from a sample of rows."""
        raise NotImplementedError

    def number_count(self, known: NDArray) -> int:
        """Return how many numbers a value has, which take the slots after its id."""
        return 0

    def row_count(self, known: NDArray) -> int:
        """Return how many rows of the embedding table a field with this vocabulary takes."""
        return RESERVED_ROWS + len(known)

    def encode(self, column: pa.Array, known: NDArray, offset: int, out: NDArray) -> None:
        """Write into `out`, [slots, rows], each value's row of the table, and then its numbers.

        The field's rows start at `offset`.
        """
        hashes, places = hashed(column)
        found = places_in(known, hashes)
        codes = np.append(np.where(found < 0, UNSEEN, RESERVED_ROWS + found), NULL)
        out[0] = (offset + codes).astype(np.int32).take(places)

    def merged(self, known: NDArray, earlier: NDArray, limit: int) -> NDArray:
        """Add another vocabulary's values to the `known` ones, up to `limit` in all."""
        return np.union1d(known, np.setdiff1d(earlier, known)[: limit - len(known)])

    def earlier_places(self, known: NDArray, earlier: NDArray) -> NDArray:
        """For a warm start, return each value's place in the earlier vocabulary, or -1."""
        return places_in(earlier, known)


def as_steps(numbers: NDArray, spread: float = 1) -> NDArray:
    """Convert numbers that lie around 0 to what their slots hold. NaN becomes 0."""
    limit = MAX_SPREADS * spread
    return np.rint(np.nan_to_num(numbers).clip(-limit, limit) / NUMBER_STEP)


@lru_cache(maxsize=2**16, typed=True)
def parse_value(kind: Kind, value: Any, separator: str) -> Any:
    """Parse one Python value. Requests repeat their values, so the results are cached."""
    return kind.parse(PYTHON, as_text(value), separator)
