"""Make Petastorm 0.12.1 work with current pyarrow and numpy.

It was written for pyarrow's legacy dataset classes and numpy 1's names, both since removed, while
PySpark needs a recent pyarrow. This module stands in for the few that its batch reader uses.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import IO, Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.runtime import storage

OLD_NUMPY_NAMES = {"unicode_": np.str_, "string_": np.bytes_}


@dataclass
class Piece:
    """Stands in for pyarrow's legacy `ParquetDatasetPiece`: one row group of a file."""

    path: str
    open_file_func: Callable[[str], Any]
    row_group: int | None = None
    partition_keys: Sequence[object] = ()

    def get_metadata(self) -> pq.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pq.read_metadata(file)

    def read(self, columns: Iterable[str], partitions: None = None) -> pa.Table:
        with self.open_file_func(self.path) as file:
            parquet = pq.ParquetFile(file, pre_buffer=True)
            return parquet.read_row_group(self.row_group, sorted(columns), False)


class FileList:
    """Stands in for pyarrow's legacy `ParquetDataset`.

    Its paths are file numbers, since Petastorm would cut a real path at a `#` or a `?`.
    """

    metadata = common_metadata = partitions = None

    def __init__(self, paths: list[str], filesystem: SimpleNamespace, **_: object) -> None:
        self.paths, self.fs = paths, filesystem
        self.pieces = [Piece(path, filesystem.open) for path in paths]


def import_petastorm() -> ModuleType:
    """Import Petastorm, with stand-ins for the parts of pyarrow and numpy that were removed."""
    for module, name in (("filesystem", "LocalFileSystem"), ("hdfs", "HadoopFileSystem")):
        removed = ModuleType(f"pyarrow.{module}")
        setattr(removed, name, type(name, (), {}))
        sys.modules.setdefault(removed.__name__, removed)
    with patch.dict(vars(np), OLD_NUMPY_NAMES), warnings.catch_warnings(action="ignore"):
        petastorm = import_module("petastorm")
    legacy = SimpleNamespace(ParquetDataset=FileList, ParquetDatasetPiece=Piece)
    for module in ("reader", "arrow_reader_worker", "etl.dataset_metadata"):
        vars(import_module(f"petastorm.{module}"))["pq"] = legacy
    for module in ("unischema", "arrow_reader_worker"):
        vars(import_module(f"petastorm.{module}"))["np"] = SimpleNamespace(
            **vars(np), **OLD_NUMPY_NAMES
        )
    return petastorm


petastorm = import_petastorm()


def read_in_order(locations: Sequence[str], rank: int, ranks: int) -> Any:
    """Return a Petastorm reader that yields the rank's row group of each file, unless it is empty.

    Each file must have `ranks` row groups. One thread reads ahead.
    """

    def open_file(number: str) -> IO[bytes]:
        return storage.open_file(locations[int(number.lstrip("/"))])

    return petastorm.make_batch_reader(
        [f"file:///{number}" for number in range(len(locations))],
        filesystem=SimpleNamespace(open=open_file),
        cur_shard=rank,
        shard_count=ranks,
        workers_count=1,
        results_queue_size=2,
        shuffle_row_groups=False,
    )
