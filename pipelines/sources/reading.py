"""Files to DataFrames, one for each layout that the files have."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, StructType

from pipelines import storage
from pipelines.config.sources import Source
from pipelines.errors import DibError
from pipelines.names import slug
from pipelines.sources.csv_header import Header, read_header
from pipelines.sources.listing import SCHEME_AND_HOST, File, literal
from pipelines.sources.values import as_text
from pipelines.tables import column

OURS = FILE, MALFORMED = "_file", "_malformed"
MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Table:
    """Rows as the files have them, with `FILE` and, for a line that did not parse, `MALFORMED`."""

    frame: DataFrame
    files: Sequence[File]
    text: dict[str, Column]  # each column, nested ones too, by slug
    folder_columns: Sequence[str]  # those that come from `name=value` folders


def read_tables(
    spark: SparkSession, source: Source, files: Sequence[File], expected: Collection[str]
) -> list[Table]:
    """`expected` holds slugs of columns that the config names; they mark a CSV file's header."""
    groups: dict[tuple[Hashable, tuple[str, ...]], list[File]] = defaultdict(list)
    for file in files:
        if (layout := layout_of(file, source, expected)) is not None:
            groups[layout, file.partitions].append(file)
    tables = []
    for (layout, partitions), group in groups.items():
        if isinstance(layout, Header | tuple):
            check_width(layout.names if isinstance(layout, Header) else layout, group[0])
        frame = read_group(spark, source, group, layout)
        folders = [name for name in partitions if slug(name) not in map(slug, frame.columns)]
        frame = frame.withColumns({name: folder_value(name) for name in folders})
        named = [(name, text) for name, text in leaves(frame.schema) if name not in OURS]
        check_width(named, group[0])
        tables.append(Table(frame, group, by_slug(named, group[0]), folders))
    return tables


def check_width(columns: Sized, file: File) -> None:
    if len(columns) > MAX_COLUMNS:
        raise DibError(f"{file.url} has more than {MAX_COLUMNS:,} columns, the limit")


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), frames)


def layout_of(file: File, source: Source, expected: Collection[str]) -> Hashable | None:
    try:
        if file.format == "csv":
            return read_header(file.url, source, expected)
        if file.format == "parquet":
            with storage.open_file(file.url) as opened:
                return tuple((field.name, str(field.type)) for field in pq.read_schema(opened))
    except (OSError, EOFError, pa.ArrowInvalid) as error:
        raise DibError(f"cannot read {file.url} as {file.format}: {error}") from None
    return file.format


def read_group(
    spark: SparkSession, source: Source, files: Sequence[File], layout: Hashable
) -> DataFrame:
    first = files[0]
    if first.format == "delta":
        frame = spark.read.format("delta").options(**source.options).load(first.url)
        return frame.withColumns({FILE: F.lit(first.name), MALFORMED: F.lit(None).cast("string")})

    paths = [literal(file.url) for file in files]
    if isinstance(layout, Header):
        return read_csv(spark, source, paths, layout)
    reader = spark.read.options(**source.options)
    frame = reader.load(paths, first.format, mode="PERMISSIVE", columnNameOfCorruptRecord=MALFORMED)
    if isinstance(layout, tuple):
        # Spark has no such type and reads a count, which would pass for a time in UTC.
        naive = (name for name, kind in layout if kind == "timestamp[ns]")
        frame = frame.withColumns({name: wall_clock(column(name)) for name in naive})
    if MALFORMED not in frame.columns:
        frame = frame.withColumn(MALFORMED, F.lit(None).cast("string"))
    elif frame.columns == [MALFORMED]:
        raise DibError(f"{first.url} is not JSON Lines, which has one object on each line")
    return frame.withColumn(FILE, file_name())


def read_csv(spark: SparkSession, source: Source, paths: list[str], header: Header) -> DataFrame:
    """Every cell is read as text, so that an id keeps its zeros and digits."""
    names = [name if slug(name) else f"unnamed_{i}" for i, name in enumerate(header.names)]
    cells = [f"c{i}" for i in range(len(names))]
    reader = spark.read.options(
        columnNameOfCorruptRecord=MALFORMED,
        sep=header.separator,
        escape='"',
        multiLine=header.has_line_breaks,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    ).options(**{**source.options, "header": "false", "mode": "PERMISSIVE"})
    frame = reader.csv(paths, schema=", ".join(f"{cell} string" for cell in [*cells, MALFORMED]))
    for row in [(), *header.not_data]:
        values = [F.lit(cell or None).cast("string") for cell in [*row, *[""] * len(cells)]]
        is_row = F.array(*cells) == F.array(*values[: len(cells)])
        frame = frame.where(~(F.col("c0").eqNullSafe(values[0]) & is_row))
    named = (F.col(cell).alias(name) for cell, name in zip(cells, names, strict=True))
    return frame.select(*named, MALFORMED, file_name().alias(FILE))


def wall_clock(nanoseconds: Column) -> Column:
    micros = F.call_function("div", nanoseconds, F.lit(1000))
    return F.timestamp_add("MICROSECOND", micros, F.expr("TIMESTAMP_NTZ'1970-01-01'"))


def file_name() -> Column:
    path = F.regexp_replace("_metadata.file_path", SCHEME_AND_HOST, "")
    return F.url_decode(F.replace(path, F.lit("+"), F.lit("%2B")))


def folder_value(name: str) -> Column:
    value = F.regexp_extract(FILE, f".*/{re.escape(name)}=([^/]*)/", 1)
    decoded = F.try_url_decode(F.replace(value, F.lit("+"), F.lit("%2B")))
    return F.nullif(F.coalesce(decoded, value), F.lit("__HIVE_DEFAULT_PARTITION__"))


def leaves(
    kind: DataType, value: Column | None = None, name: str = ""
) -> Iterator[tuple[str, Column]]:
    """Each column as text, with nested ones under their dotted paths."""
    if isinstance(kind, StructType):
        for field in kind:
            inner = column(field.name) if value is None else value.getField(field.name)
            yield from leaves(field.dataType, inner, f"{name}.{field.name}".removeprefix("."))
    elif value is not None:
        yield name, as_text(value, kind)


def by_slug(named: Sequence[tuple[str, Column]], file: File) -> dict[str, Column]:
    """Of `id` and `_id`, the plainer gets the slug, and the other a number after it."""
    for name, count in Counter(name.lower() for name, _ in named).items():
        if count > 1:
            raise DibError(f"{file.url}: {count} columns are named {name!r}; rename them")
    found: dict[str, Column] = {}
    for name, text in sorted(named, key=lambda pair: (pair[0].lower() != slug(pair[0]), pair[0])):
        base = slug(name) or "unnamed"
        choices = (f"{base}_{n}" if n > 1 else base for n in range(1, len(named) + 1))
        found[next(choice for choice in choices if choice not in found)] = text
    return found
