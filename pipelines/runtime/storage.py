"""Reads and writes plain files, whether they are local or behind a Hadoop URL."""

import uuid
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.runtime.errors import DibError
from pipelines.runtime.s3_client import client_options

S3 = ("s3://", "s3a://")
# In these stores an object appears whole or not at all, and renaming one would copy it.
OBJECT_STORES = (*S3, "gs://", "abfs://", "abfss://")
PACKAGES = {
    **dict.fromkeys(["s3", "s3a"], "the package s3fs, or dib's `s3` extra"),
    "gs": "the package gcsfs",
    **dict.fromkeys(["abfs", "abfss"], "the package adlfs"),
}


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that holds `location`, and the path within it."""
    if "://" not in location:
        return fsspec.filesystem("file", auto_mkdir=True), location
    scheme = location.partition("://")[0]
    try:
        options = client_options() if location.startswith(S3) else {}
        # Spark and other runs write there too, so a remembered listing would be stale.
        return fsspec.url_to_fs(location, use_listings_cache=False, **options)
    except ImportError, ValueError:
        package = PACKAGES.get(scheme, "a package that fsspec has for it")
        raise DibError(f"{scheme}:// needs {package}; install it wherever dib runs") from None


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return fs.exists(path)


def stamp(info: dict[str, Any]) -> str:
    """Return a text that changes when a file does: its size, modification time and ETag."""
    return "/".join(str(info.get(key, "")) for key in ("size", "mtime", "ETag", "etag"))


def names(folder: str) -> list[str]:
    """Return the names of the files and folders in `folder`, or none if it does not exist."""
    fs, path = filesystem(folder)
    try:
        return [entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def open_file(location: str, mode: str = "rb") -> IO[bytes]:
    """Open a file. Parquet's reader asks for just what it needs, so nothing is read ahead."""
    fs, path = filesystem(location)
    return fs.open(path, mode, cache_type="none")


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
