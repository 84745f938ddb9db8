"""Read the fields of `features` in Python, straight from the table's Parquet files.

Spark copies a row of a hundred fields at each step, which costs more than encoding it. So Spark
handles only the event columns and where each row lies, in the table version that it reads. Parquet
keeps text as dictionaries, and they stay so: a value is hashed once for each row group.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.delta_files import HAS_OTHER_NAMES, read_files
from pipelines.runtime import storage

ROW_LOCATION = FILE, ROW = "_file", "_row"


def with_row_location(table: DataFrame, days: str) -> DataFrame:
    """Return the rows that meet the SQL condition `days`, with the `ROW_LOCATION` columns.

    Those give the Parquet file that stores each row, and the row's index in that file. Under
    Delta's column mapping only Spark can tell a file's columns, so the row itself takes the
    index's place, which is slower.
    """
    table, metadata = table.where(days), F.col("_metadata")
    if any(HAS_OTHER_NAMES in field.metadata for field in table.schema):
        return table.withColumns({FILE: metadata["file_path"], ROW: F.struct("*")})
    # Delta numbers rows only where it may mark some as deleted. Elsewhere its files are the table.
    if "row_index" not in table.select("_metadata.*").columns:
        table = read_files(table, table.inputFiles()).where(days)
    return table.withColumns({FILE: metadata["file_path"], ROW: metadata["row_index"]})


def in_file_order(rows: DataFrame) -> DataFrame:
    """Put shuffled rows back in the order of their files.

    Otherwise `with_fields` would read a row group again for each of its rows.
    """
    return rows.repartition(FILE).sortWithinPartitions(*ROW_LOCATION)


def with_fields(batches: Iterable[pa.RecordBatch], names: Collection[str]) -> Iterator[pa.Table]:
    """Add the columns `names` to rows that have a `ROW_LOCATION`, by reading their Parquet files.

    Yield a table for each run of rows from one row group, without the location columns. A column
    that the rows already have is not read.
    """
    for are_carried, group in groupby(batches, lambda batch: pa.types.is_struct(batch[ROW].type)):
        yield from (carried_fields if are_carried else stored_fields)(group, names)


def carried_fields(batches: Iterable[pa.RecordBatch], names: Collection[str]) -> Iterator[pa.Table]:
    for rows in map(pa.table, batches):
        yield joined(rows, pa.Table.from_struct_array(rows[ROW]), names)


def stored_fields(batches: Iterable[pa.RecordBatch], names: Collection[str]) -> Iterator[pa.Table]:
    pieces = (piece for batch in batches for piece in by_row_group(batch))
    for (uri, group), group_pieces in groupby(pieces, itemgetter(0)):
        rows = pa.Table.from_batches(map(itemgetter(1), group_pieces))
        metadata, starts = footer(uri)
        lacking = [name for name in names if name not in rows.column_names]
        text_columns = [c.path for c in metadata.schema if c.physical_type == "BYTE_ARRAY"]
        with open_file(uri) as opened:
            file = pq.ParquetFile(
                opened, metadata=metadata, read_dictionary=text_columns, pre_buffer=True
            )
            stored = file.read_row_group(group, lacking, use_threads=False)
        indexes = np.asarray(rows[ROW]) - starts[group]
        if stored.num_columns and not np.array_equal(indexes, np.arange(len(stored))):
            stored = stored.take(indexes)
        yield joined(rows, stored, names)


def joined(rows: pa.Table, fields: pa.Table, names: Collection[str]) -> pa.Table:
    """Replace the rows' location by those of `names` that they lack, which are taken from `fields`.

    A file written before a field was declared has no such column, so it is null.
    """
    own, stored = as_dict(rows.drop_columns(list(ROW_LOCATION))), as_dict(fields)
    lacking = (name for name in names if name not in own)
    return pa.table(own | {n: stored[n] if n in stored else pa.nulls(len(rows)) for n in lacking})


def by_row_group(batch: pa.RecordBatch) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    """Cut a batch into runs of rows from one row group. Yield each as ((file, group), rows)."""
    files = pc.run_end_encode(batch[FILE])
    bounds = pairwise([0, *files.run_ends.to_pylist()])
    for uri, (start, stop) in zip(files.values.to_pylist(), bounds, strict=True):
        rows = batch[start:stop]
        groups = np.searchsorted(footer(uri)[1], np.asarray(rows[ROW]), side="right") - 1
        for first, end in pairwise([0, *np.flatnonzero(np.diff(groups)) + 1, len(rows)]):
            yield (uri, int(groups[first])), rows[first:end]


@lru_cache(maxsize=2)
def footer(uri: str) -> tuple[pq.FileMetaData, list[int]]:
    """Return a Parquet file's metadata, and the index of each row group's first row.

    The result can be cached because Delta never changes a file.
    """
    with open_file(uri) as opened:
        metadata = pq.read_metadata(opened)
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return metadata, list(accumulate(sizes, initial=0))


def open_file(uri: str) -> IO[bytes]:
    """Open a file by the percent-encoded URI that Spark reports for it."""
    return storage.open_file(unquote(re.sub("^file:(//)?", "", uri)))


def as_dict(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))
