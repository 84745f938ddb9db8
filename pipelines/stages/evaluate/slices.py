"""Metrics are computed for many models and slices at once, by grouping on model and `slice`."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.names import CONTEXT, SHUFFLED, optional

KINDS = ("anonymous", "new_items")  # of rows, each with a slice of its name
CONTEXT_PREFIX, CONTEXT_SLICES = "context=", 20
Metrics = dict[tuple[str, str], float]  # by slice and name
Found = dict[tuple[tuple[str, str], str], float]  # by model and slice, and name


def exact_sum(value: Column) -> Column:
    """Decimals add up the same in any order."""
    return F.sum(value.cast("decimal(28,15)")).cast("double")


def sliced(rows: DataFrame, *names: Column) -> DataFrame:
    """Each row once in `all`, and once for each of `names` that is not null."""
    name = F.explode(F.array_compact(F.array(F.lit("all"), *names)))
    return rows.withColumn("slice", name)


def uniform_slice() -> Column:
    return F.when(F.col("uniform"), "uniform")


def with_kinds(rows: DataFrame, item_stats: DataFrame, config: Config) -> DataFrame:
    """Add a flag for each of the `KINDS`. A new item is one that the ranker showed on no day of the
    window. In a log that names no users, nobody counts as anonymous."""
    known = item_stats.where("impressions > 0").select("item_id", F.lit(False).alias("new_items"))
    flagged = rows.join(known, "item_id", "left").fillna(True, ["new_items"])
    return flagged.withColumn("anonymous", F.col("user_id").isNull() & bool(config.log.user))


def main_contexts(rows: DataFrame) -> list[str]:
    """The contexts with the most rows, which get slices. A lone context would repeat `all`."""
    if CONTEXT not in rows.columns:
        return []
    counts = rows.dropna(subset=[CONTEXT]).groupBy(CONTEXT).count()
    found = [row[0] for row in counts.orderBy(F.desc("count"), CONTEXT).take(CONTEXT_SLICES)]
    return found if len(found) > 1 else []


def other_slices(rows: DataFrame, contexts: Collection[str]) -> list[Column]:
    """The slices of predictions `with_kinds`, besides `all` and `uniform`."""
    context = optional(rows, CONTEXT)
    return [
        F.when(optional(rows, SHUFFLED), "shuffled"),
        *(F.when(F.col(kind), kind) for kind in KINDS),
        F.when(context.isin(list(contexts)), F.concat(F.lit(CONTEXT_PREFIX), context)),
    ]


def by_model(found: Found) -> Mapping[str, Metrics]:
    models: dict[str, Metrics] = defaultdict(dict)
    for ((model, name), metric), value in found.items():
        models[model][name, metric] = value
    return models
