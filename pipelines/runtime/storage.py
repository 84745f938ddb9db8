"""Reads and writes plain files, whether they are local or behind a Hadoop URL."""

import uuid
from typing import IO

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.runtime.errors import DibError

S3 = ("s3://", "s3a://")
# In these stores an object appears whole or not at all, and renaming one would copy it.
OBJECT_STORES = (*S3, "gs://", "abfs://", "abfss://")


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that holds `location`, and the path within it."""
    if "://" not in location:
        return fsspec.filesystem("file", auto_mkdir=True), location
    try:
        # Spark and other runs write there too, so a remembered listing would be stale.
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except ImportError:
        if not location.startswith(S3):
            raise
        raise DibError("S3 needs the s3fs package; install it, or dib's `s3` extra") from None


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return fs.exists(path)


def names(folder: str) -> list[str]:
    """Return the names of the files and folders in `folder`, or none if it does not exist."""
    fs, path = filesystem(folder)
    try:
        return [entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def open_file(location: str, mode: str = "rb", **options: str) -> IO[bytes]:
    fs, path = filesystem(location)
    return fs.open(path, mode, **options)


def read(location: str) -> bytes:
    fs, path = filesystem(location)
    return fs.cat_file(path)


def write(location: str, content: bytes) -> None:
    """Write the file atomically: a reader sees all of it or none of it."""
    fs, path = filesystem(location)
    if location.startswith(OBJECT_STORES):
        fs.pipe_file(path, content)
        return
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    fs.pipe_file(draft, content)
    fs.mv(draft, path)


def read_parquet(location: str) -> pa.Table:
    return pq.ParquetFile(pa.py_buffer(read(location))).read()


def write_parquet(location: str, table: pa.Table) -> None:
    pq.write_table(table, content := pa.BufferOutputStream())
    write(location, content.getvalue().to_pybytes())


def copy(source: str, location: str) -> None:
    write(location, read(source))


def remove(location: str) -> None:
    """Remove a file, or a folder with all that it holds, if it exists."""
    fs, path = filesystem(location)
    if fs.exists(path):
        fs.rm(path, recursive=True)
