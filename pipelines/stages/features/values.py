"""Parse the text columns of a log or a dimension as the kinds that the config gives them."""

from collections.abc import Collection

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_serving.encoder import Field
from dib_serving.kinds import KINDS
from pipelines.config import Config
from pipelines.io.sources.values import SPARK
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import ID_KIND, column_fields


def typed(rows: DataFrame, names: Collection[str], config: Config) -> DataFrame:
    """Parse the named text columns, each as its field's kind.

    A column that is only a key, or only part of a cross, is read as an id.
    """
    kinds, separator = dict(column_fields(config)), config.fields.list_separator
    return rows.withColumns(
        {
            name: KINDS[kinds.get(name, ID_KIND)].parse(SPARK, F.col(name), separator)
            for name in names
        }
    )


def unreadable(
    rows: DataFrame, names: Collection[str], config: Config
) -> list[tuple[Field, int, int, str]]:
    """Find the named fields that have values which their kind cannot read.

    Return each such field with its number of values, how many are unreadable, and an example.
    """
    fields = [f for f in column_fields(config) if KINDS[f.kind].problem and f.name in names]
    if not fields:
        return []
    cells = rows.select(F.posexplode(F.array(*(f.name for f in fields))).alias("field", "text"))
    text, separator = F.col("text"), config.fields.list_separator
    is_bad = SPARK.case(
        *(
            (
                F.col("field").isin([n for n, field in enumerate(fields) if field.kind == kind]),
                KINDS[kind].is_unreadable(SPARK, text, separator),
            )
            for kind in sorted({field.kind for field in fields})
        )
    )
    example = F.when(is_bad, F.substring(text, 1, 80))
    counts = cells.groupBy("field").agg(F.count(text), F.count(example), F.min(example))
    return [
        (fields[n], total, bad, sample) for n, total, bad, sample in sorted(counts.collect()) if bad
    ]


def check_values(rows: DataFrame, names: Collection[str], config: Config, path: str) -> None:
    """Refuse values in the named columns that their kind cannot read. `path` names their source.

    If the kind tolerates a few, up to `log.max_rejected_share` of them count as missing instead,
    and a message says so.
    """
    problems = []
    for (name, kind), total, bad, example in unreadable(rows, names, config):
        problem = f"{path}: {bad:,} values of {name}, such as {example!r}, {KINDS[kind].problem}"
        if KINDS[kind].tolerates_few and bad <= config.log.max_rejected_share * total:
            say(f"{problem.partition('; ')[0]}, and count as missing")
        else:
            problems.append(problem)
    if problems:
        raise DibError(". ".join(problems))
