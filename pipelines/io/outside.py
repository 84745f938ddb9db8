"""Tables outside the warehouse that a command reads or writes, by path or by name."""

import re
from collections.abc import Collection
from datetime import date

from pyspark.sql import DataFrame, SparkSession

from pipelines.io.frames import on_days
from pipelines.io.sources.listing import delta_table, known_format, list_files
from pipelines.io.sources.reading import read_tables
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import Table
from pipelines.io.warehouse import retry_conflicts
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.settings import NAME_PART, quoted

WRITER_KEY = "dib.predict"  # in the metadata of `event_date`, it marks a table as ours to replace


def is_name(target: str) -> bool:
    """Return whether this is a table's name, as `shop.candidates` is, and not a path."""
    is_dotted = re.fullmatch(rf"(?:{NAME_PART})(?:\.(?:{NAME_PART})){{1,2}}", target)
    return bool(is_dotted and not known_format(target) and not storage.exists(target))


def source_at(target: str, **settings: object) -> Source:
    """Return the source that a command's argument stands for: a catalog's table, or files.

    Where it comes with a format or with columns, it is a path.
    """
    is_table = is_name(target) and not (settings.get("format") or settings.get("columns"))
    return Source.model_validate({"table" if is_table else "path": target} | settings)


def read_outside(
    spark: SparkSession, target: str, key: str, expected: Collection[str]
) -> list[Table]:
    """Open a catalog's table, or any files that a log could be. `key` names it in messages."""
    source = source_at(target)
    return read_tables(spark, source, list_files(source, key), expected)


def refuse_other_data(spark: SparkSession, target: str, key: str) -> None:
    """Refuse a `target` that holds anything but what `replace_day` has written."""
    if is_name(target):
        if not spark.catalog.databaseExists(schema := quoted(target).rpartition("`.`")[0] + "`"):
            raise DibError(f"{key}: Spark's catalog has no schema {schema.replace('`', '')}")
        name = quoted(target)
        fields = spark.table(name).schema.fields if spark.catalog.tableExists(name) else None
    elif delta_table(url := Source(path=target).origin):
        fields = spark.read.format("delta").load(url).schema.fields
    else:
        filesystem, path = storage.filesystem(url)
        fields = [] if filesystem.find(path) else None
    if fields is not None and not any(WRITER_KEY in field.metadata for field in fields):
        raise DibError(f"{key}: {target} holds other data; name a new table or an empty folder")


@retry_conflicts
def replace_day(rows: DataFrame, target: str, day: date) -> None:
    """Replace the day's rows of the Delta table `target` in one commit, or create it."""
    writer = rows.withMetadata("event_date", {WRITER_KEY: 1}).write
    writer = writer.options(replaceWhere=on_days([day]), mergeSchema="true")
    if is_name(target):
        writer.saveAsTable(quoted(target), "delta", "overwrite", "event_date")
    else:
        writer.save(Source(path=target).origin, "delta", "overwrite", "event_date")
