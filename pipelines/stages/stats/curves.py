"""Looking a row up in `position_stats`: its context's curve, or else that of all contexts."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import column
from pipelines.io.names import CONTEXT
from pipelines.stages.stats.settings import Stats


def capped(settings: Stats) -> Column:
    """Positions beyond the limit share the last estimate."""
    position = F.col("position")
    return F.when(position > settings.max_position, settings.max_position).otherwise(position)


def pooled(position_stats: DataFrame) -> DataFrame:
    """The curve of all contexts together. A table with no `context` column has no other."""
    has_contexts = "context" in position_stats.columns
    return position_stats.where("context IS NULL") if has_contexts else position_stats


def with_curve(
    rows: DataFrame, position_stats: DataFrame, wanted: Mapping[str, str], settings: Stats
) -> DataFrame:
    """Add the columns `wanted`, each from the named column of the statistics of the row's day.

    They are null where the row's position is not known. Rows keep their order.
    """
    values = F.struct(*(F.col(source).alias(name) for name, source in wanted.items()))
    place, key = F.col("position").alias("_place"), ["event_date", "_place"]
    shared = pooled(position_stats).select("event_date", place, values.alias("_curve"))
    found = rows.withColumn("_place", capped(settings)).join(F.broadcast(shared), key, "left")
    if CONTEXT in rows.columns and "context" in position_stats.columns:
        own = position_stats.select(
            "event_date", place, F.col("context").alias(CONTEXT), values.alias("_own")
        )
        found = found.join(F.broadcast(own), [*key, CONTEXT], "left")
        found = found.withColumn("_curve", F.coalesce("_own", "_curve"))
    return found.select(*map(column, rows.columns), "_curve.*")
