"""The rows of some files that share a layout, and what all formats' readers have in common."""

from collections import Counter
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from pipelines.io.frames import column
from pipelines.io.names import slug
from pipelines.io.sources.file import SCHEME_AND_HOST, File
from pipelines.io.sources.settings import Source
from pipelines.io.sources.values import field_as_text
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.spark_versions import is_read_error

# The readers add these columns. Only a table has `DATA_FILE`: there `FILE` names the whole
# table, and `DATA_FILE` the file that holds the row.
OURS = FILE, DATA_FILE, MALFORMED = "_file", "_data_file", "_malformed"
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Table:
    """Rows as the files have them, with `FILE` and, for a line that did not parse, `MALFORMED`."""

    frame: DataFrame
    files: Sequence[File]
    text: dict[str, Column]  # each column as text, nested ones too, by slug
    folder_columns: Sequence[str]  # the columns that come from `name=value` folders


def reader_options(source: Source, files: Sequence[File]) -> dict[str, str]:
    """Return the options for Spark's reader: the source's own, on top of our defaults.

    The defaults keep a cluster's settings from making Spark skip corrupt or missing files.
    """
    options = {"ignorecorruptfiles": "false", "ignoremissingfiles": "false"}
    if any(file.url.startswith("/") and ":" in file.url.rpartition("/")[2] for file in files):
        # Hadoop cannot form the name of such a file's checksum file, so it must not look for one.
        options["fs.file.impl"] = "org.apache.hadoop.fs.RawLocalFileSystem"
        options["fs.file.impl.disable.cache"] = "true"
    # Spark's options ignore case, so they are put in lower case. Hadoop's, which have dots, do not.
    return options | {k if "." in k else k.lower(): v for k, v in source.options.items()}


def file_name() -> Column:
    """Return the decoded path of the file that each row came from, without its scheme and host."""
    path = F.regexp_replace("_metadata.file_path", SCHEME_AND_HOST, "")
    decoded = F.url_decode(F.replace(path, F.lit("+"), F.lit("%2B")))
    return F.when(F.col("_metadata.file_path").contains("%"), decoded).otherwise(path)


@contextmanager
def explain_read_errors() -> Iterator[None]:
    """Turn Spark's failure to read a file, within the block, into an error that names the file."""
    try:
        yield
    except Exception as error:
        if is_read_error(str(error)):
            raise DibError(describe(error)) from None
        raise


def check_width(columns: Sized, file: File) -> None:
    """Refuse a file that has more than `MAX_COLUMNS` columns."""
    if len(columns) > MAX_COLUMNS:
        raise DibError(f"{file.url} has more than {MAX_COLUMNS:,} columns, the limit")


def leaves(
    schema: StructType, parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], StructField]]:
    """Yield the path and the field of each column, with structs replaced by the fields within.

    The columns that dib itself has added are skipped.
    """
    for field in schema:
        if isinstance(field.dataType, StructType):
            yield from leaves(field.dataType, (*parents, field.name))
        elif parents or not (field.name in OURS or field.name.startswith("_role_")):
            yield (*parents, field.name), field


def leaf(path: Sequence[str]) -> Column:
    """Return the column at this path: a column's name, followed by those of nested fields."""
    value = column(path[0])
    for name in path[1:]:
        value = value.getField(name)
    return value


def replace_nested_columns(values: dict[tuple[str, ...], Column]) -> dict[str, Column]:
    """Return the top-level columns, for `withColumns`, that put each value at its path."""
    columns: dict[str, Column] = {}
    for (name, *inner), value in values.items():
        path = ".".join("`" + part.replace("`", "``") + "`" for part in inner)
        columns[name] = columns.get(name, column(name)).withField(path, value) if inner else value
    return columns


def text_columns(frame: DataFrame, file: File) -> dict[str, Column]:
    """Return each column as text, by slug, nested ones too.

    If two names share a slug, as `id` and `_id` do, the plainer name gets it, and the other gets
    `id_2`. Names that differ only in case are refused.
    """
    named = [(".".join(path), field_as_text(leaf(path), f)) for path, f in leaves(frame.schema)]
    check_width(named, file)
    for name, count in Counter(name.lower() for name, _ in named).items():
        if count > 1:
            raise DibError(f"{file.url}: {count} columns are named {name!r}; rename them")
    by_slug: dict[str, Column] = {}
    for name, text in sorted(named, key=lambda pair: (pair[0].lower() != slug(pair[0]), pair[0])):
        base = slug(name) or "unnamed"
        choices = (f"{base}_{n}" if n > 1 else base for n in range(1, len(named) + 1))
        by_slug[next(choice for choice in choices if choice not in by_slug)] = text
    return by_slug
