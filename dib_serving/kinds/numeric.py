"""A field of numbers, which the model sees as a bin between quantiles and as an exact value."""

from collections.abc import Iterable
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from dib_model.batch import NULL, RESERVED_ROWS
from dib_serving.kinds.base import Kind, as_steps, parse_value
from dib_serving.parsing import TextOps, is_missing, number
from dib_serving.values import PYTHON


class Numeric(Kind):
    """It keeps the edges between its bins. A value equal to an edge falls in the bin below."""

    order, arrow_type, is_ordered, sample_rows = 1, pa.float64(), True, 50_000
    problem, tolerates_few = "are not clearly numbers; mend them, or make it categorical", True

    def parse(self, ops: TextOps, text: Any, separator: str) -> Any:
        return number(ops, text)

    def is_unreadable(self, ops: TextOps, text: Any, separator: str) -> Any:
        return ops.case((is_missing(ops, text), False), otherwise=ops.is_null(number(ops, text)))

    def column(self, values: Iterable[Any], separator: str) -> pa.Array:
        if isinstance(values, np.ndarray) and values.dtype.kind in "fiu" and values.dtype != "f4":
            return pa.array(values.astype(float), from_pandas=True)
        return super().column(values, separator)

    def read(self, value: Any, separator: str) -> float | None:
        """Go through text, as a log does: a float32's 0.1 is then 0.1, and in the same bin."""
        if isinstance(value, int | float) and not isinstance(value, bool):
            return None if value != value else float(value)
        text = None if pd.isna(value) else str(value)
        if (parsed := parse_value(self, text, separator)) is None and not is_missing(PYTHON, text):
            raise ValueError(f"{text!r} is not clearly a number")
        return parsed

    def fit(self, sample: pa.ChunkedArray, bins: int) -> NDArray:
        """Return edges that leave no bin empty."""
        values = (values := np.asarray(sample))[~np.isnan(values)]
        distinct = np.unique(values)
        if len(distinct) <= bins:
            return distinct[:-1]
        edges = np.quantile(values, np.arange(1, bins) / bins, method="lower")
        return np.unique(edges.clip(max=distinct[-2]))

    def number_count(self, known: NDArray) -> int:
        return 1

    def row_count(self, known: NDArray) -> int:
        return RESERVED_ROWS + len(known) + 1

    def encode(self, column: pa.Array, known: NDArray, offset: int, out: NDArray) -> None:
        values = np.asarray(column)
        bins = np.searchsorted(known, values, side="left")
        out[0] = offset + np.where(np.isnan(values), NULL, RESERVED_ROWS + bins)
        if len(out) > 1:  # a model of format 4 has bins alone
            out[1] = as_steps(normal_scores(values, known[np.isfinite(known)]))

    def merged(self, known: NDArray, earlier: NDArray, limit: int) -> NDArray:
        return known

    def earlier_places(self, known: NDArray, earlier: NDArray) -> NDArray:
        """A bin takes the place of the earlier bin that held its upper edge."""
        return np.searchsorted(earlier, [*known, np.inf])


def normal_scores(values: NDArray, edges: NDArray) -> NDArray:
    """Map values to about a standard normal distribution, keeping their order.

    The edges go to its quantiles, with straight lines between them. Beyond the outer edges the map
    turns logarithmic.
    """
    if (count := len(edges)) < 2:
        return np.zeros_like(values)
    scores = normal_quantiles(count)
    with np.errstate(over="ignore", invalid="ignore"):
        below = np.minimum(values - edges[0], 0) / (edges[1] - edges[0])
        above = np.maximum(values - edges[-1], 0) / (edges[-1] - edges[-2])
    return np.interp(values, edges, scores) + (scores[1] - scores[0]) * np.arcsinh(below + above)


@cache
def normal_quantiles(count: int) -> NDArray:
    return np.array([NormalDist().inv_cdf((n + 1) / (count + 1)) for n in range(count)])


KIND = Numeric()
