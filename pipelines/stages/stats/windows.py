"""Count impressions and clicks by day, and repeat the counts for each day whose window has them."""

from collections.abc import Collection, Sequence
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.stages.ingest.events import label_settled_on


def daily_counts_before(
    events: DataFrame, key: Sequence[str], days: Collection[date], window: int
) -> DataFrame:
    """Return each key's daily counts in the `window` days before each of `days`.

    The columns are the key, `event_date` (one of `days`), `age` (how many days earlier the events
    were, from 1 to `window`), `shown` and `clicked`. A key and age may have several rows, to be
    summed. A click that came on or after `event_date` does not count.
    """
    daily = events.groupBy(*key, "event_date", label_settled_on().alias("known")).agg(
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
