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
from pipelines.io.sources.listing import SCHEME_AND_HOST, File
from pipelines.io.sources.settings import Source
from pipelines.io.sources.values import field_as_text
from pipelines.runtime.errors import DibError, describe

# `DATA_FILE` differs from `FILE` only in a Delta table, which is one source of many files.
OURS = FILE, DATA_FILE, MALFORMED = "_file", "_data_file", "_malformed"
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Table:
    """Rows as the files have them, with `FILE` and, for a line that did not parse, `MALFORMED`."""

    frame: DataFrame
    files: Sequence[File]
    text: dict[str, Column]  # each column, nested ones too, by slug
    folder_columns: Sequence[str]  # those that come from `name=value` folders


def reader_options(source: Source, files: Sequence[File]) -> dict[str, str]:
    """The source's options, over some that keep a cluster's own settings from skipping files."""
    options = {"ignorecorruptfiles": "false", "ignoremissingfiles": "false"}
    if any("://" not in file.url and ":" in file.url.rpartition("/")[2] for file in files):
        # Hadoop cannot form the name of such a file's checksum file, so it must not look for one.
        options["fs.file.impl"] = "org.apache.hadoop.fs.RawLocalFileSystem"
        options["fs.file.impl.disable.cache"] = "true"
    # Spark's own options are in any case; Hadoop's have dots, and keep theirs.
    return options | {k if "." in k else k.lower(): v for k, v in source.options.items()}


def file_name() -> Column:
    path = F.regexp_replace("_metadata.file_path", SCHEME_AND_HOST, "")
    return F.url_decode(F.replace(path, F.lit("+"), F.lit("%2B")))


@contextmanager
def naming_files() -> Iterator[None]:
    """Turn Spark's failure to read a file, within the block, into an error that names the file."""
    try:
        yield
    except Exception as error:
        if "[FAILED_READ_FILE" in str(error) or "[USER_RAISED_EXCEPTION" in str(error):
            raise DibError(describe(error)) from None
        raise


def check_width(columns: Sized, file: File) -> None:
    if len(columns) > MAX_COLUMNS:
        raise DibError(f"{file.url} has more than {MAX_COLUMNS:,} columns, the limit")


def leaves(
    schema: StructType, parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], StructField]]:
    """Yield each column with its path, and for a struct the columns within it."""
    for field in schema:
        if isinstance(field.dataType, StructType):
            yield from leaves(field.dataType, (*parents, field.name))
        elif parents or not (field.name in OURS or field.name.startswith("_role_")):
            yield (*parents, field.name), field


def leaf(path: Sequence[str]) -> Column:
    value = column(path[0])
    for name in path[1:]:
        value = value.getField(name)
    return value


def with_leaves(values: dict[tuple[str, ...], Column]) -> dict[str, Column]:
    """The top-level columns that result from putting each value at its path."""
    columns: dict[str, Column] = {}
    for (name, *inner), value in values.items():
        path = ".".join("`" + part.replace("`", "``") + "`" for part in inner)
        columns[name] = columns.get(name, column(name)).withField(path, value) if inner else value
    return columns


def text_columns(frame: DataFrame, file: File) -> dict[str, Column]:
    """Each column as text, by slug. Of `id` and `_id`, the plainer gets the slug, and the other a
    number after it."""
    named = [(".".join(path), field_as_text(leaf(path), f)) for path, f in leaves(frame.schema)]
    check_width(named, file)
    for name, count in Counter(name.lower() for name, _ in named).items():
        if count > 1:
            raise DibError(f"{file.url}: {count} columns are named {name!r}; rename them")
    found: dict[str, Column] = {}
    for name, text in sorted(named, key=lambda pair: (pair[0].lower() != slug(pair[0]), pair[0])):
        base = slug(name) or "unnamed"
        choices = (f"{base}_{n}" if n > 1 else base for n in range(1, len(named) + 1))
        found[next(choice for choice in choices if choice not in found)] = text
    return found
