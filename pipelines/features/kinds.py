"""Text columns of a log or a dimension, read as the kinds that the config gives them."""

from collections.abc import Callable, Collection
from functools import partial

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_serving.encoder import Field
from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features.declared import column_fields
from pipelines.sources.values import MAX_LIST_VALUES, identifier, is_missing, items, number


def typed(rows: DataFrame, names: Collection[str], config: Config) -> DataFrame:
    """A column that is only a key, or part of a cross, is categorical."""
    kinds, listed = (
        dict(column_fields(config)),
        partial(items, separator=config.fields.list_separator),
    )
    readers: dict[str, Callable] = {"categorical": identifier, "numeric": number, "multi": listed}
    return rows.withColumns({n: readers[kinds.get(n, "categorical")](F.col(n)) for n in names})


def unreadable(
    rows: DataFrame, names: Collection[str], config: Config
) -> list[tuple[Field, int, int, str]]:
    """Each field that has values which are no numbers, or lists past the limit: the field, how
    many values it has, how many are such, and an example."""
    fields = [f for f in column_fields(config) if f.kind != "categorical" and f.name in names]
    if not fields:
        return []
    cells = rows.select(F.posexplode(F.array(*(f.name for f in fields))).alias("field", "text"))
    text, lists = F.col("text"), [n for n, field in enumerate(fields) if field.kind == "multi"]
    length = F.size(items(text, config.fields.list_separator))
    is_long = (F.octet_length(text) > MAX_LIST_VALUES) & (length > MAX_LIST_VALUES)
    is_bad = F.when(F.col("field").isin(lists), is_long).otherwise(
        number(text).isNull() & ~is_missing(text)
    )
    bad = F.when(is_bad, F.substring(text, 1, 80))
    counts = cells.groupBy("field").agg(F.count(text), F.count(bad), F.min(bad))
    return [
        (fields[n], given, some, one) for n, given, some, one in sorted(counts.collect()) if some
    ]


def check_values(rows: DataFrame, names: Collection[str], config: Config, path: str) -> None:
    """A value that is not a number counts as null, but never silently, and not many of them."""
    problems = []
    for (name, kind), given, bad, example in unreadable(rows, names, config):
        found = f"{path}: {bad:,} values of {name}, such as {example!r},"
        if kind == "multi":
            problems.append(f"{found} are lists of over {MAX_LIST_VALUES:,}, the limit; cut them")
        elif bad > config.log.max_rejected_share * given:
            problems.append(f"{found} are not clearly numbers; mend them, or make it categorical")
        else:
            say(f"{found} are not clearly numbers, and count as missing")
    if problems:
        raise DibError(". ".join(problems))
