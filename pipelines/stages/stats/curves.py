"""Look a row up in `position_stats`, in its context's curve or else in that of all contexts."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import column
from pipelines.io.names import CONTEXT
from pipelines.stages.stats.settings import Stats


def capped(settings: Stats) -> Column:
    """Return the position, capped at `max_position`, whose estimate all deeper ones share."""
    position = F.col("position")
    return F.when(position > settings.max_position, settings.max_position).otherwise(position)


def pooled(position_stats: DataFrame) -> DataFrame:
    """Return the rows of `position_stats` for the curve of all contexts together.

    A table with no `context` column has only that curve.
    """
    has_contexts = "context" in position_stats.columns
    return position_stats.where("context IS NULL") if has_contexts else position_stats


def with_curve(
    rows: DataFrame, position_stats: DataFrame, wanted: Mapping[str, str], settings: Stats
) -> DataFrame:
    """Add to each row the values that `position_stats` has for its day, position and context.

    `wanted` maps each new column's name to the column of `position_stats` that fills it. A context
    with no curve of its own takes the pooled one. The values are null where the row's position is
    not known. Rows keep their order.
    """
    values = F.struct(*(F.col(source).alias(name) for name, source in wanted.items()))
    place, key = F.col("position").alias("_place"), ["event_date", "_place"]
    pooled_curve = pooled(position_stats).select("event_date", place, values.alias("_curve"))
    joined = rows.withColumn("_place", capped(settings)).join(
        F.broadcast(pooled_curve), key, "left"
    )
    if CONTEXT in rows.columns and "context" in position_stats.columns:
        context_curves = position_stats.select(
            "event_date", place, F.col("context").alias(CONTEXT), values.alias("_own")
        )
        joined = joined.join(F.broadcast(context_curves), [*key, CONTEXT], "left")
        joined = joined.withColumn("_curve", F.coalesce("_own", "_curve"))
    return joined.select(*map(column, rows.columns), "_curve.*")
