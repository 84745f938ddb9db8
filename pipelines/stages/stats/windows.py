"""Impressions and clicks by day, spread to the days whose window holds them."""

from collections.abc import Collection, Sequence
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.stages.ingest.events import known_on


def looking_back(
    events: DataFrame, key: Sequence[str], days: Collection[date], window: int
) -> DataFrame:
    """For each of `days`, as `event_date`: `shown` and `clicked` by key and by `age`, from 1 to
    `window` days. A click that came on or after that day does not count."""
    daily = events.groupBy(*key, "event_date", known_on().alias("known")).agg(
        F.count("*").alias("shown"), F.sum("label").alias("clicked")
    )
    repeated = daily.withColumn("day", F.explode(F.array(*map(F.lit, sorted(days)))))
    aged = repeated.select(
        *key,
        F.col("day").alias("event_date"),
        F.datediff("day", "event_date").alias("age"),
        "shown",
        F.when(F.col("known") < F.col("day"), F.col("clicked")).otherwise(0).alias("clicked"),
    )
    return aged.where(F.col("age").between(1, window))
