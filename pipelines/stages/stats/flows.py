"""Sum `flow[p, q]`, as `positions.py` defines it, over the strata in the window before each day.

Spark deals whole strata to tasks. There the sums for a day are one product of sparse matrices,
where Spark would make a row for each stratum, day and pair of positions.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.sparse import csr_array

from pipelines.io.frames import union
from pipelines.stages.ingest.events import label_settled_on

UNITS = 2**30  # flows are whole numbers of 1 / UNITS, which add up the same in any order
ROWS_PER_TASK = 10**6
SCHEMA = "day long, kind long, context string, p long, q long, flow long, n long, c long"


class Strata(NamedTuple):
    """One kind of stratum: those of the `rows` that have the same context and the same `key`."""

    rows: DataFrame
    key: Sequence[str]
    are_tiny: bool = False  # then adding up equal rows first would not repay its shuffle


def flows(
    strata: Mapping[str, Strata], days: Sequence[date], window: int, row_count: int
) -> DataFrame:
    """Return a row for each of the sorted `days`, `kind` of stratum, context and positions p and q.

    Where p equals q, `n` and `c` are the position's impressions and clicks.
    """

    def number(day: Column) -> Column:
        """Count from the first of `days`. All earlier days become 0, and so can be added up."""
        return F.greatest(F.datediff(day, F.lit(days[0])), F.lit(0))

    def counts(kind: int, rows: DataFrame, key: Sequence[str], are_tiny: bool) -> DataFrame:
        """Return rows that count from the day `first` to `last`, and their clicks from `known`."""
        shown_on, in_reach = F.col("event_date"), (days[0] - timedelta(window), days[-1])
        cells = rows.where((shown_on >= in_reach[0]) & (shown_on < in_reach[1])).select(
            F.lit(kind).alias("kind"),
            "context",
            F.xxhash64(F.lit(kind), "context", *key).alias("stratum"),
            "position",
            number(shown_on + 1).alias("first"),
            number(F.least(shown_on + window, F.lit(days[-1]))).alias("last"),
            number(label_settled_on() + 1).alias("known"),
            F.col("label").alias("clicked"),
        )
        if are_tiny:
            return cells.withColumn("shown", F.lit(1))
        totals = F.count("*").alias("shown"), F.sum("clicked").alias("clicked")
        return cells.groupBy(cells.columns[:-1]).agg(*totals)

    rows = union([counts(kind, *each) for kind, each in enumerate(strata.values())])
    tasks = max(rows.sparkSession.sparkContext.defaultParallelism, row_count // ROWS_PER_TASK)
    summing = partial(task_flows, [(day - days[0]).days for day in days])
    by_task = rows.repartition(tasks, "stratum").mapInArrow(lambda rows: summing(rows), SCHEMA)
    return by_task.groupBy(
        (F.lit(days[0]) + F.col("day").cast("int")).alias("event_date"),
        F.get(F.lit(list(strata)), F.col("kind").cast("int")).alias("kind"),
        *("context", "p", "q"),
    ).agg((F.sum("flow") / UNITS).alias("flow"), F.sum("n").alias("n"), F.sum("c").alias("c"))


def task_flows(days: Sequence[int], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the flows of one task's strata for each of the days, which are given by number."""
    if not (batches := list(batches)):
        return
    table = pa.Table.from_batches(batches)
    rows = {name: np.asarray(table[name]) for name in table.column_names if name != "context"}
    context = table["context"].combine_chunks().dictionary_encode(null_encoding="encode")
    contexts, width = len(context.dictionary), int(rows["position"].max()) + 1
    stratum, _ = pd.factorize(rows["stratum"])
    # A cell is a stratum's rows in one position. A group is a kind of stratum in one context.
    cells, first_row, cell = np.unique(
        stratum * width + rows["position"], return_index=True, return_inverse=True
    )
    cell_stratum, position = np.divmod(cells, width)
    group = (rows["kind"] * contexts + np.asarray(context.indices, np.int64))[first_row]
    places, place = np.unique(group * width + position, return_inverse=True)
    starts = np.searchsorted(cell_stratum, np.arange(cell_stratum[-1] + 2))

    for day in days:
        is_counted = (rows["first"] <= day) & (day <= rows["last"])
        n = np.bincount(cell, rows["shown"] * is_counted).astype(np.int64)
        c = np.bincount(cell, rows["clicked"] * (is_counted & (rows["known"] <= day)))
        size = np.bincount(cell_stratum, n)[cell_stratum]
        share = np.rint(c / np.maximum(size, 1) * UNITS).astype(np.int64)
        flow = (csr_array((share, place, starts)).T @ csr_array((n, place, starts))).tocoo()
        place_n, place_c = (np.bincount(place, values).astype(np.int64) for values in (n, c))
        shown = np.flatnonzero(place_n)
        # The flows come first, and then a row with the totals of each position that was shown.
        group_of_row, p = np.divmod(places[np.append(flow.row, shown)], width)
        yield pa.record_batch(
            {
                "day": np.full(len(p), day),
                "kind": group_of_row // contexts,
                "context": context.dictionary.take(group_of_row % contexts),
                "p": p,
                "q": places[np.append(flow.col, shown)] % width,
                "flow": np.pad(flow.data, (0, len(shown))),
                "n": np.pad(place_n[shown], (flow.nnz, 0)),
                "c": np.pad(place_c[shown], (flow.nnz, 0)),
            }
        )
