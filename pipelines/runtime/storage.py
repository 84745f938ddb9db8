"""Plain files, local or behind a Hadoop URL."""

import uuid
from typing import IO

import fsspec

from pipelines.runtime.errors import DibError

S3 = ("s3://", "s3a://")
# An object appears whole or not at all, while renaming one copies it.
OBJECT_STORES = (*S3, "gs://", "abfs://", "abfss://")


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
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
    """Of the files and folders in it, if it exists."""
    fs, path = filesystem(folder)
    try:
        return [entry.rstrip("/").rpartition("/")[2] for entry in fs.ls(path, detail=False)]
    except FileNotFoundError:
        return []


def open_file(location: str, mode: str = "rb") -> IO[bytes]:
    fs, path = filesystem(location)
    return fs.open(path, mode)


def read(location: str) -> bytes:
    fs, path = filesystem(location)
    return fs.cat_file(path)


def write(location: str, content: bytes) -> None:
    """A reader sees the whole file or none of it."""
    fs, path = filesystem(location)
    if location.startswith(OBJECT_STORES):
        fs.pipe_file(path, content)
        return
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    fs.pipe_file(draft, content)
    fs.mv(draft, path)


def copy(source: str, location: str) -> None:
    write(location, read(source))


def remove(location: str) -> None:
    fs, path = filesystem(location)
    if fs.exists(path):
        fs.rm(path, recursive=True)
