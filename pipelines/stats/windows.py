"""Daily totals, spread to the days whose window holds them."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def looking_back(daily: DataFrame, days: Collection[date], window: int) -> DataFrame:
    """Repeat each row for each of `days` that is 1 to `window` days later.

    That day becomes its `event_date`, and `age` is the distance in days.
    """
    targets = F.explode(F.array(*map(F.lit, sorted(days))))
    repeated = daily.withColumn("_target", targets)
    aged = repeated.withColumns(
        {"age": F.datediff("_target", "event_date"), "event_date": F.col("_target")}
    )
    return aged.where(F.col("age").between(1, window)).drop("_target")
