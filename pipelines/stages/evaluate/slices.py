"""Metrics are computed for many models and slices at once, by grouping on model and `slice`."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.names import CONTEXT, SHUFFLED, optional

KINDS = ("anonymous", "new_items")  # the kinds of row that get a slice of the same name
CONTEXT_PREFIX, CONTEXT_SLICES = "context=", 20
Metrics = dict[tuple[str, str], float]  # by slice and name
MetricsByModel = dict[tuple[tuple[str, str], str], float]  # by model and slice, and name


def exact_sum(value: Column) -> Column:
    """Sum the values as decimals, so that the result does not depend on the order of the rows."""
    return F.sum(value.cast("decimal(28,15)")).cast("double")


def sliced(rows: DataFrame, *names: Column) -> DataFrame:
    """Repeat each row for every slice that it is in, with the slice's name in the column `slice`.

    Every row is in `all`. Each of `names` holds a further slice's name, or null for a row outside
    it.
    """
    name = F.explode(F.array_compact(F.array(F.lit("all"), *names)))
    return rows.withColumn("slice", name)


def uniform_slice() -> Column:
    """Return a column that is "uniform" for a row that was shown at random, and otherwise null."""
    return F.when(F.col("uniform"), "uniform")


def with_kinds(rows: DataFrame, item_stats: DataFrame, config: Config) -> DataFrame:
    """Add the flags `anonymous` and `new_items`, which are the `KINDS`.

    A new item is one that the ranker showed on no day of the window. In a log that names no users,
    nobody counts as anonymous.
    """
    shown_items = item_stats.where("impressions > 0").select(
        "item_id", F.lit(False).alias("new_items")
    )
    flagged = rows.join(shown_items, "item_id", "left").fillna(True, ["new_items"])
    return flagged.withColumn("anonymous", F.col("user_id").isNull() & bool(config.log.user))


def main_contexts(rows: DataFrame) -> list[str]:
    """Return the contexts with the most rows, each of which gets a slice.

    If there is only one, return none, since its slice would repeat `all`.
    """
    if CONTEXT not in rows.columns:
        return []
    counts = rows.dropna(subset=[CONTEXT]).groupBy(CONTEXT).count()
    largest = [row[0] for row in counts.orderBy(F.desc("count"), CONTEXT).take(CONTEXT_SLICES)]
    return largest if len(largest) > 1 else []


def other_slices(rows: DataFrame, contexts: Collection[str]) -> list[Column]:
    """Return the columns that name a row's slices other than `all` and `uniform`, for `sliced`.

    They cover shuffled rows, the `KINDS` and `contexts`. `rows` must come from `with_kinds`.
    """
    context = optional(rows, CONTEXT)
    return [
        F.when(optional(rows, SHUFFLED), "shuffled"),
        *(F.when(F.col(kind), kind) for kind in KINDS),
        F.when(context.isin(list(contexts)), F.concat(F.lit(CONTEXT_PREFIX), context)),
    ]


def by_model(metrics: MetricsByModel) -> Mapping[str, Metrics]:
    """Regroup the metrics by model id, and then by slice and metric name."""
    models: dict[str, Metrics] = defaultdict(dict)
    for ((model, name), metric), value in metrics.items():
        models[model][name, metric] = value
    return models
