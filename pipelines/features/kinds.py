"""Text columns of a log or a dimension, read as the kinds that the config gives them."""

from collections.abc import Collection

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features.declared import column_fields
from pipelines.sources.values import identifier, is_missing, items, number

READERS = {"categorical": identifier, "numeric": number, "multi": items}


def typed(rows: DataFrame, names: Collection[str], config: Config) -> DataFrame:
    """A column that is only a key, or part of a cross, is categorical."""
    kinds = dict(column_fields(config))
    return rows.withColumns({n: READERS[kinds.get(n, "categorical")](F.col(n)) for n in names})


def unreadable_numbers(
    rows: DataFrame, names: Collection[str], config: Config
) -> list[tuple[str, int, int, str]]:
    """Each numeric field that has any: its name, its values, those, and an example."""
    numeric = [name for name, kind in column_fields(config) if kind == "numeric" and name in names]
    if not numeric:
        return []
    cells = rows.select(F.posexplode(F.array(*numeric)).alias("field", "text"))
    text = F.col("text")
    unreadable = F.when(number(text).isNull() & ~is_missing(text), text)
    counts = cells.groupBy("field").agg(F.count(text), F.count(unreadable), F.min(unreadable))
    return [(numeric[n], given, bad, one) for n, given, bad, one in sorted(counts.collect()) if bad]


def check_numbers(rows: DataFrame, names: Collection[str], config: Config) -> None:
    """A value that is not a number counts as null, but never silently, and not many of them."""
    for name, given, bad, example in unreadable_numbers(rows, names, config):
        problem = f"{bad:,} values of {name}, such as {example!r:.80}, are not clearly numbers"
        if bad > config.log.max_rejected_share * given:
            raise DibError(f"fields.numeric: {problem}; mend them, or make it categorical")
        say(f"{problem}, and count as missing")
