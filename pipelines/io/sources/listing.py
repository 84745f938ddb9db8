"""Which files a source's path stands for."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pipelines.io.sources.settings import Source
from pipelines.io.sources.table_folders import live_files
from pipelines.io.sources.walking import is_bookkeeping, local_files, remote_files
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
ARCHIVES = re.compile(r"\.(zip|7z|rar|xz|lzma|lzo|br|tgz|tar(\.\w+)?)$", re.IGNORECASE)
COMPRESSIONS = ".gz, .bz2 and .zst files, and Hadoop's .deflate, .snappy and .lz4"
DELTA_COMMIT = r"/_delta_log/(\d+)\.json"
SCHEME_AND_HOST = r"^[\w+.-]+:(//[^/]*)?"


@dataclass(frozen=True)
class File:
    """A file, or a whole Delta table."""

    url: str
    format: str
    stamp: str  # changes when the content does
    partitions: tuple[str, ...] = ()  # the names in its `name=value` folders

    @property
    def name(self) -> str:
        """As `rejected` shows it."""
        return re.sub(SCHEME_AND_HOST, "", self.url)

    @property
    def version(self) -> int:
        """The version that a Delta table had when it was listed."""
        return int(re.findall(DELTA_COMMIT, self.stamp)[-1])

    @property
    def size(self) -> int:
        """The file's bytes. Those of a Delta table are not known, and count as 0."""
        return 0 if self.format == "delta" else int(self.stamp.partition("/")[0])


def list_files(source: Source, key: str) -> list[File]:
    """List the source's files, but for empty ones and the bookkeeping of the tools that wrote them.

    Any other file that cannot be read is named in an error.
    """
    fs, path = storage.filesystem(source.path)
    is_local = "://" not in source.path
    try:
        if source.format in (None, "delta") and (table := delta_table(source.path)):
            return [table]
        if source.format == "delta":
            raise DibError(f"{key}.path: {source.path} is not a Delta table")
        root = path if fs.exists(path) else re.sub(r"/[^/]*[*?[].*", "", path)
        pattern = path.removeprefix(root).split("/")[1:]
        found = local_files(root, pattern) if is_local else remote_files(fs, path, bool(pattern))
        filled = [n for n in sorted(found) if found[n]["size"] and is_data(n.removeprefix(root))]
        names = live_files(fs, filled, is_local, key)
    except OSError as error:
        culprit = error.filename or source.path
        if isinstance(error, FileNotFoundError) and not os.path.islink(culprit):
            raise DibError(f"{key}.path: no file with data at {culprit}") from None
        raise DibError(f"{key}.path: cannot read {culprit}: {error.strerror or error}") from None
    if not names:
        raise DibError(f"{key}.path: no file with data at {source.path}")

    files = []
    for name in names:
        below = name.removeprefix(root)
        check_name(name, below, key)
        url = source.path.removesuffix(path) + name
        partitions = tuple(re.findall("/([^/=]+)=[^/]*(?=/)", below))
        kind = source.format or format_of(name, key)
        files.append(File(url, kind, stamp(found[name]), partitions))
    return files


def delta_table(url: str) -> File | None:
    """The table at its latest version, if there is one."""
    fs, path = storage.filesystem(url)
    if not fs.exists(f"{path}/_delta_log"):
        return None
    entries = {entry["name"]: entry for entry in fs.ls(f"{path}/_delta_log", detail=True)}
    latest = max((name for name in entries if re.search(f"{DELTA_COMMIT}$", name)), default=None)
    return File(url, "delta", latest + stamp(entries[latest])) if latest else None


def is_data(below: str) -> bool:
    """Whether the file at this path below the source's root may hold rows."""
    parts = below.split("/")[1:]
    is_marker = bool(parts) and parts[-1].startswith("_") and not known_format(parts[-1])
    return not is_marker and not any(map(is_bookkeeping, parts))


def check_name(name: str, below: str, key: str) -> None:
    """Refuse a file that Spark would pass over without a word, or would read as noise."""
    base = PurePosixPath(name).name
    if base.startswith(("_", ".")) or re.search("/_[^/=]*/", below):
        raise DibError(
            f"{key}.path: Spark takes {name} for hidden; rename it to have it read, or move it "
            "away, or narrow the path, as in logs/[!_]*"
        )
    if base.endswith("._COPYING_"):
        raise DibError(f"{key}.path: {name} is still being copied; wait, or remove it")
    if ARCHIVES.search(base):
        raise DibError(f"{key}.path: Spark cannot unpack {name}; it reads {COMPRESSIONS}")


def stamp(info: dict[str, Any]) -> str:
    return "/".join(str(info.get(fact, "")) for fact in ("size", "mtime", "ETag", "etag"))


def known_format(name: str) -> str | None:
    suffixes = reversed(PurePosixPath(name.lower()).suffixes)
    return next((FORMATS[suffix] for suffix in suffixes if suffix in FORMATS), None)


def format_of(name: str, key: str) -> str:
    if kind := known_format(name):
        return kind
    raise DibError(f"cannot tell the format of {name}; set {key}.format, or narrow {key}.path")
