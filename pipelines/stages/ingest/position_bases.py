"""Detect a log in which some surfaces count positions from 0 and others from 1."""

import math
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, optional
from pipelines.runtime.errors import DibError

LEAST_ROWS = 20  # a context or a column's value is judged only with this many rows in a position


def check_position_bases(events: DataFrame, columns: Sequence[str]) -> Iterator[str]:
    """Check that no context mixes rows whose positions count from 0 with rows that count from 1.

    Their curves would blend, each shifted against the other. Every page has a first position, so
    the sign is that position 0 occurs but is rarer than 1. Refuse the events if one of `columns`
    tells the two kinds of row apart, and otherwise yield a warning.
    """
    top_rows = events.where("position <= 1").withColumn(CONTEXT, optional(events, CONTEXT))
    counts = F.count_if(F.col("position") == 0), F.count_if(F.col("position") == 1)
    for context, zeros, ones in top_rows.groupBy(CONTEXT).agg(*counts).collect():
        if zeros < LEAST_ROWS or ones - zeros < max(0.02 * ones, 4 * math.sqrt(zeros + ones)):
            continue
        context_rows = top_rows.where(F.col(CONTEXT).eqNullSafe(context))
        symptom = f"{ones:,} rows have position 1, and only {zeros:,} have position 0"
        if cause := separating_column(context_rows, columns, ones - zeros):
            name, from_zero, from_one = cause
            raise DibError(
                f"{symptom}: positions start at 0 where {name} is {from_zero!r:.60}, and at 1 "
                f"where it is {from_one!r:.60}; add {name} to log.context, or shift log.position"
            )
        yield f"{symptom}; if some surfaces count from 1, name their column in log.context"


def separating_column(
    top_rows: DataFrame, columns: Sequence[str], missing_zeros: int
) -> tuple[str, str, str] | None:
    """Find a column that tells rows counting from 0 apart from rows counting from 1, or return
    None.

    Its values that never have position 0 must account for most of the `missing_zeros`, while others
    have both positions. Return its name, a value that counts from 0, and one that counts from 1.
    """
    if not columns:
        return None
    cells = top_rows.select("position", F.posexplode(F.array(*columns)).alias("column", "value"))
    values = cells.groupBy("column", "value").agg(
        F.count_if(F.col("position") == 0).alias("zeros"),
        F.count_if(F.col("position") == 1).alias("ones"),
    )
    values = values.where(F.col("ones") >= LEAST_ROWS).fillna("")
    from_one, from_zero = F.col("zeros") == 0, F.col("zeros") >= 0.8 * F.col("ones")
    by_column = values.groupBy("column").agg(
        F.min(F.when(from_zero, F.col("value"))).alias("from_zero"),
        F.min(F.when(from_one, F.col("value"))).alias("from_one"),
        F.sum(F.when(from_one, F.col("ones"))).alias("explained"),
        F.count("*").alias("values"),
    )
    fitting = by_column.dropna().where(F.col("explained") >= 0.8 * missing_zeros)
    best = fitting.orderBy("values", "column").first()
    return (columns[best.column], best.from_zero, best.from_one) if best else None
