"""Cut a source into pieces whose rows never change, so that each need be read only once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pyspark.sql import SparkSession

from pipelines.io.delta_files import is_plain
from pipelines.io.sources.listing import File, without_host
from pipelines.io.sources.parquet_files import open_delta
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import reader_options


def pieces_of(spark: SparkSession, source: Source, files: Sequence[File]) -> dict[str, File]:
    """Return each piece by a name that changes when its rows do.

    A piece is a file, or a data file of a Delta table. A table whose data files are not simply its
    rows, as with deletion vectors, is one piece.
    """
    pieces: dict[str, File] = {}
    for file in files:
        frame = file.format == "delta" and open_delta(spark, file, reader_options(source, [file]))
        if frame and is_plain(frame, file.url):
            names = map(without_host, frame.inputFiles())
            pieces |= {name: replace(file, data_files=frozenset([name])) for name in names}
        else:
            pieces[piece_name(file)] = file
    return pieces


def is_divisible(source: Source, files: Sequence[File]) -> bool:
    """Return whether some pieces can be read without the others.

    JSON leaves out null values, so a column that `where` names may be absent from some files.
    """
    return not (source.where and any(file.format == "json" for file in files))


def piece_name(file: File) -> str:
    """Return the name of a piece that is a whole file, or a whole Delta table."""
    return f"{file.name} {file.stamp}"


def files_of(pieces: Iterable[File]) -> list[File]:
    """Return the files to read for these pieces: a Delta table once, with all its data files."""
    data_files: dict[File, set[str]] = defaultdict(set)
    for piece in pieces:
        data_files[piece].update(piece.data_files or ())
    return [replace(f, data_files=frozenset(names) or None) for f, names in data_files.items()]
