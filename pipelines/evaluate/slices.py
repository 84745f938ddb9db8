"""Metrics are computed for many models and slices at once, by grouping on `slice`."""

from collections import defaultdict
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

Metrics = dict[tuple[str, str], float]  # by slice and name
Found = dict[tuple[tuple[str, str], str], float]  # by model and slice, and name


def exact_sum(value: Column) -> Column:
    """Decimals add up the same in any order."""
    return F.sum(value.cast("decimal(28,15)")).cast("double")


def sliced(rows: DataFrame, *names: Column) -> DataFrame:
    """Each row once in `all`, and once for each of `names` that is not null."""
    name = F.explode(F.array_compact(F.array(F.lit("all"), *names)))
    return rows.withColumn("slice", name).withColumn("slice", F.struct("model_id", "slice"))


def uniform_slice() -> Column:
    return F.when(F.col("uniform"), "uniform")


def by_model(found: Found) -> Mapping[str, Metrics]:
    models: dict[str, Metrics] = defaultdict(dict)
    for ((model, name), metric), value in found.items():
        models[model][name, metric] = value
    return models
