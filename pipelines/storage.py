"""Plain files, local or behind a Hadoop URL."""

import uuid

import fsspec


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if "://" not in location:
        return fsspec.filesystem("file", auto_mkdir=True), location
    return fsspec.url_to_fs(location)


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return fs.exists(path)


def read(location: str) -> bytes:
    fs, path = filesystem(location)
    return fs.cat_file(path)


def write(location: str, content: bytes) -> None:
    """A reader sees the whole file or none of it."""
    fs, path = filesystem(location)
    draft = f"{path}.{uuid.uuid4().hex}.draft"
    fs.pipe_file(draft, content)
    fs.mv(draft, path)


def remove(location: str) -> None:
    fs, path = filesystem(location)
    if fs.exists(path):
        fs.rm(path, recursive=True)
