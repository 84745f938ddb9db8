"""Recognises folders that a table format or a streaming sink manages.

Such a folder also holds files that were overwritten, deleted or never committed.
"""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

from fsspec import AbstractFileSystem

from pipelines.runtime.errors import DibError

SINK_LOG = "_spark_metadata"
BY_NAME = "read it by its name in the catalog, with `table`"
# What marks the root of each kind of table, and what to do instead of reading its files.
MARKERS = {
    "_delta_log": ("a Delta", "name the table's own folder, and choose rows with `where`"),
    ".hoodie": ("a Hudi", BY_NAME),
    "metadata/*.metadata.json": ("an Iceberg", BY_NAME),
}
HIVE_TRANSACTION = re.compile(r"/(base_\d{7}|(delete_)?delta_\d{7}_\d{7})[^/]*/")


def live_files(
    fs: AbstractFileSystem, names: Collection[str], is_local: bool, key: str
) -> list[str]:
    """Return the files, except those that a streaming sink has not committed.

    Raw files of a Delta, Hudi, Iceberg or transactional Hive table are refused. `key` is the
    source's key in the config, for messages.
    """
    paths = {name: os.path.realpath(name) if is_local else name for name in names}
    for name in filter(HIVE_TRANSACTION.search, names):
        raise DibError(f"{key}.path: {name} is a raw file of a transactional Hive table; {BY_NAME}")
    for folder in folders_to_search(paths.values(), is_local):
        with suppress(PermissionError):  # a user may have rights only to a part of a bucket
            for marker, (kind, fix) in MARKERS.items():
                if has_marker(fs, folder, marker):
                    raise DibError(
                        f"{key}.path takes in raw files of {kind} table, {folder}, which include "
                        f"overwritten and deleted rows; {fix}"
                    )
            if fs.exists(f"{folder}/{SINK_LOG}"):
                committed = committed_files(fs, f"{folder}/{SINK_LOG}")
                paths = {
                    name: path
                    for name, path in paths.items()
                    if not path.startswith(f"{folder}/") or PurePosixPath(path).name in committed
                }
    return list(paths)


def folders_to_search(paths: Collection[str], is_local: bool) -> list[str]:
    """Return the folders above the files, any of which may be the root of a table or a sink.

    A remote look-up is slow, so on remote storage the folders that are named for a partition or a
    number are returned only if they are above the first or the last file.
    """
    parents = sorted({PurePosixPath(path).parent for path in paths})
    above_first_and_last = {
        folder for end in parents[:1] + parents[-1:] for folder in (end, *end.parents)
    }
    ancestors = {folder for parent in parents for folder in (parent, *parent.parents)}
    chosen = (
        f
        for f in ancestors
        if is_local or f in above_first_and_last or not re.search(r"=|^\d", f.name)
    )
    return sorted(str(folder) for folder in chosen if folder.name)


def has_marker(fs: AbstractFileSystem, folder: str, marker: str) -> bool:
    """Return whether the folder contains `marker`, a key of `MARKERS`, and that is not empty."""
    name, _, suffix = marker.partition("/*")
    path = f"{folder}/{name}"
    if not fs.isdir(path):
        return False
    return any(entry.endswith(suffix) for entry in fs.ls(path, detail=False))


def committed_files(fs: AbstractFileSystem, log: str) -> set[str]:
    """Return the names of the files that the log of Spark's file sink lists as committed.

    The log has a file for each batch, and a `.compact` file repeats all that came before it.
    """
    matches = (re.search(r"/(\d+)(\.compact)?$", path) for path in fs.ls(log, detail=False))
    committed = set()
    for batch in sorted(filter(None, matches), key=lambda match: -int(match[1])):
        _version, *lines = fs.cat_file(batch.string).splitlines()
        committed |= {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
        if batch[2]:
            break
    return committed
