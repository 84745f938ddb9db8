"""Lists the files that a source's path stands for."""

import os
import re
from pathlib import PurePosixPath

from pipelines.io.sources.catalog import catalog_table
from pipelines.io.sources.file import DELTA_COMMIT, File
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table_folders import live_files
from pipelines.io.sources.walking import is_bookkeeping, local_files, remote_files
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".orc": "orc",
    ".avro": "avro",
}
ARCHIVES = re.compile(r"\.(zip|7z|rar|xz|lzma|lzo|br|tgz|tar(\.\w+)?)$", re.IGNORECASE)
COMPRESSIONS = ".gz, .bz2 and .zst files, and Hadoop's .deflate, .snappy and .lz4"


def list_files(source: Source, key: str) -> list[File]:
    """List the source's files, except empty ones and the bookkeeping of the tools that wrote them.

    Any other file that cannot be read is named in an error. A table is listed as one `File`, for
    which Spark must be running if it is in the catalog. `key` is the source's key in the config.
    """
    if not source.path:
        return [catalog_table(source.origin, key)]
    fs, path = storage.filesystem(source.path)
    is_local = "://" not in source.path
    try:
        if source.format in (None, "delta") and (table := delta_table(source.path)):
            return [table]
        if source.format == "delta":
            raise DibError(f"{key}.path: {source.path} is not a Delta table")
        root = path if fs.exists(path) else re.sub(r"/[^/]*[*?[].*", "", path)
        pattern = path.removeprefix(root).split("/")[1:]
        infos = local_files(root, pattern) if is_local else remote_files(fs, path, bool(pattern))
        non_empty = [n for n in sorted(infos) if infos[n]["size"] and is_data(n.removeprefix(root))]
        names = live_files(fs, non_empty, is_local, key)
    except OSError as error:
        culprit = error.filename or source.path
        if isinstance(error, FileNotFoundError) and not os.path.islink(culprit):
            raise DibError(f"{key}.path: no file with data at {culprit}") from None
        raise DibError(f"{key}.path: cannot read {culprit}: {error.strerror or error}") from None
    if not names:
        raise DibError(f"{key}.path: no file with data at {source.path}")

    files = []
    for name in names:
        relative_path = name.removeprefix(root)
        check_name(name, relative_path, key)
        url = source.path.removesuffix(path) + name
        partitions = tuple(re.findall("/([^/=]+)=[^/]*(?=/)", relative_path))
        file_format = source.format or format_of(name, key)
        files.append(File(url, file_format, storage.stamp(infos[name]), partitions))
    return files


def delta_table(url: str) -> File | None:
    """Return the Delta table at `url` at its latest version, or None if there is no such table."""
    fs, path = storage.filesystem(url)
    if not fs.exists(f"{path}/_delta_log"):
        return None
    entries = {entry["name"]: entry for entry in fs.ls(f"{path}/_delta_log", detail=True)}
    latest = max((name for name in entries if re.search(f"{DELTA_COMMIT}$", name)), default=None)
    return File(url, "delta", latest + storage.stamp(entries[latest])) if latest else None


def is_data(relative_path: str) -> bool:
    """Return whether the file at this path, relative to the source's root, may hold rows."""
    parts = relative_path.split("/")[1:]
    is_marker = bool(parts) and parts[-1].startswith("_") and not known_format(parts[-1])
    return not is_marker and not any(map(is_bookkeeping, parts))


def check_name(name: str, relative_path: str, key: str) -> None:
    """Refuse a file that Spark would skip silently, or would read as noise."""
    base = PurePosixPath(name).name
    if base.startswith(("_", ".")) or re.search("/_[^/=]*/", relative_path):
        raise DibError(
            f"{key}.path: Spark takes {name} for hidden; rename it to have it read, or move it "
            "away, or narrow the path, as in logs/[!_]*"
        )
    if base.endswith("._COPYING_"):
        raise DibError(f"{key}.path: {name} is still being copied; wait, or remove it")
    if ARCHIVES.search(base):
        raise DibError(f"{key}.path: Spark cannot unpack {name}; it reads {COMPRESSIONS}")


def known_format(name: str) -> str | None:
    """Return the format that the name's last known suffix stands for, as in `.csv.gz`, or None."""
    suffixes = reversed(PurePosixPath(name.lower()).suffixes)
    return next((FORMATS[suffix] for suffix in suffixes if suffix in FORMATS), None)


def format_of(name: str, key: str) -> str:
    """Return the format that the file's name shows, and fail if it shows none."""
    if file_format := known_format(name):
        return file_format
    raise DibError(f"cannot tell the format of {name}; set {key}.format, or narrow {key}.path")
