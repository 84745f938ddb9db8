"""Cut a source into pieces whose rows never change, so that each need be read only once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pyspark.sql import SparkSession

from pipelines.io.sources.file import File
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import reader_options
from pipelines.io.sources.tables import data_files, has_plain_files, open_pinned


def pieces_of(spark: SparkSession, source: Source, files: Sequence[File]) -> dict[str, File]:
    """Return each piece by a name that changes when its rows do.

    A piece is a file, or a data file of a table. A Delta table whose data files are not simply its
    rows, as with deletion vectors, is one piece, and so is a view.
    """
    pieces: dict[str, File] = {}
    for file in files:
        rows = file.has_data_files and open_pinned(spark, file, reader_options(source, [file]))
        if rows and (file.format != "delta" or has_plain_files(file, rows)):
            for name, stamp in data_files(file, rows).items():
                pieces[f"{name}\n{stamp}".rstrip()] = replace(file, data_files=frozenset([name]))
        else:
            pieces[piece_name(file)] = file
    return pieces


def by_data_file(pieces: Iterable[str]) -> dict[str, str]:
    """Return the names of pieces by the name of the data file that each is."""
    return {piece.partition("\n")[0]: piece for piece in pieces}


def is_divisible(source: Source, files: Sequence[File]) -> bool:
    """Return whether some pieces can be read without the others.

    JSON leaves out null values, so a column that `where` names may be absent from some files.
    """
    return not (source.where and any(file.format == "json" for file in files))


def piece_name(file: File) -> str:
    """Return the name of a piece that is a whole file, or a whole table."""
    return f"{file.name} {file.stamp}"


def files_of(pieces: Iterable[File]) -> list[File]:
    """Return the files to read for these pieces: a table once, with all its data files."""
    chosen: dict[File, set[str]] = defaultdict(set)
    for piece in pieces:
        chosen[piece].update(piece.data_files or ())
    return [replace(f, data_files=frozenset(names) or None) for f, names in chosen.items()]
