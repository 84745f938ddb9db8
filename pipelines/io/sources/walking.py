"""Finds every file under a path or a glob. A folder that cannot be listed is an error."""

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from fsspec import AbstractFileSystem

Info = dict[str, Any]  # a file's details, such as `size`, under fsspec's keys


def remote_files(fs: AbstractFileSystem, path: str, is_glob: bool) -> dict[str, Info]:
    """Return the details of each file under a path or a glob on an object store or HDFS.

    An object store gives a whole tree in one listing.
    """
    matches = fs.glob(path, detail=True) if is_glob else {path: fs.info(path)}
    entries: dict[str, Info] = {}
    # Other file systems are walked folder by folder, and would skip one that cannot be listed.
    strict = {} if fs.async_impl else {"on_error": "raise"}
    for match, info in matches.items():
        is_folder = info["type"] == "directory"
        entries |= fs.find(match, detail=True, **strict) if is_folder else {match: info}
    return {name: info for name, info in entries.items() if info["type"] != "directory"}


def local_files(root: str, pattern: Sequence[str]) -> dict[str, Info]:
    """Return the size and time of each file under `root` that matches the glob's parts, `pattern`.

    Links are followed. A file that several links lead to is listed once, under its own name if that
    is among them.
    """
    by_target: dict[str, str] = {}
    for name in walk(root, pattern, ()):
        target = os.path.realpath(name)
        if target not in by_target or name == target:
            by_target[target] = name
    stats = {name: os.stat(name) for name in by_target.values()}
    return {name: {"size": stat.st_size, "mtime": stat.st_mtime} for name, stat in stats.items()}


def walk(path: str, pattern: Sequence[str], ancestors: tuple[str, ...]) -> Iterator[str]:
    """Yield the paths of the files under `path` that match the glob's parts, `pattern`.

    Bookkeeping files and folders are skipped. `ancestors` holds the real paths of the folders on
    the way here, so that a loop of links ends.
    """
    if not os.path.isdir(path):
        if set(pattern) <= {"**"}:
            yield path
        return
    if (target := os.path.realpath(path)) in ancestors:
        return
    first, *rest = pattern or ["*"]
    if first == "**" and rest:
        yield from walk(path, rest, ancestors)
    for name in sorted(os.listdir(path or "/")):
        if not is_bookkeeping(name) and fnmatchcase(name, first):
            yield from walk(
                f"{path}/{name}", pattern if first == "**" else rest, (*ancestors, target)
            )


def is_bookkeeping(name: str) -> bool:
    """Return whether a file or folder of this name is a tool's bookkeeping, and holds no rows."""
    prefixes = (
        *(".", "_temporary", "_tmp", "_checkpoint", "_impala", "_SUCCESS", "_committed"),
        *("_started", "_manifest", "_metadata", "_common_metadata", "_schema", "__MACOSX"),
    )
    names = ("+tmp", "lost+found", "_delta_log", "_spark_metadata")
    return name.startswith(prefixes) or name in names or name.endswith("_$folder$")
