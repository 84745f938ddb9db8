"""Finding a log whose surfaces count positions from different numbers."""

import math
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, optional
from pipelines.runtime.errors import DibError

LEAST_ROWS = 20  # at position 1, for a value to be judged


def mixed_bases(events: DataFrame, columns: Sequence[str]) -> Iterator[str]:
    """Refuse events of one context where one of the `columns` tells apart rows that count from 0
    and rows that count from 1. Their curves would blend, each shifted against the other.

    Every page has a first position, so the sign is that 0 is rarer than 1, and yet occurs. Where
    no column explains that, a warning is yielded.
    """
    top = events.where("position <= 1").withColumn(CONTEXT, optional(events, CONTEXT))
    counts = F.count_if(F.col("position") == 0), F.count_if(F.col("position") == 1)
    for context, zeros, ones in top.groupBy(CONTEXT).agg(*counts).collect():
        if zeros < LEAST_ROWS or ones - zeros < max(0.02 * ones, 4 * math.sqrt(zeros + ones)):
            continue
        own = top.where(F.col(CONTEXT).eqNullSafe(context))
        found = f"{ones:,} rows have position 1, and only {zeros:,} have position 0"
        if cause := separating_column(own, columns, ones - zeros):
            name, from_zero, from_one = cause
            raise DibError(
                f"{found}: positions start at 0 where {name} is {from_zero!r:.60}, and at 1 where "
                f"it is {from_one!r:.60}; add {name} to log.context, or shift log.position"
            )
        yield f"{found}; if some surfaces count from 1, name their column in log.context"


def separating_column(
    top: DataFrame, columns: Sequence[str], missing_zeros: int
) -> tuple[str, str, str] | None:
    """Find a column whose values that never have position 0 account for the `missing_zeros`, while
    others have both positions. Returns it with a value of each kind."""
    if not columns:
        return None
    cells = top.select("position", F.posexplode(F.array(*columns)).alias("column", "value"))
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
