"""Which files a source's path stands for."""

import glob
import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from pipelines import storage
from pipelines.config.sources import Source
from pipelines.errors import DibError

FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}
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


def list_files(source: Source, key: str) -> list[File]:
    """Leaves out empty files and, as Spark does, names that start with `_` or `.`."""
    fs, path = storage.filesystem(source.path)
    if source.format in (None, "delta") and fs.exists(f"{path}/_delta_log"):
        commits = fs.glob(f"{glob.escape(path)}/_delta_log/*.json", detail=True)
        if commits:
            return [File(source.path, "delta", max(commits) + stamp(commits[max(commits)]))]
    if source.format == "delta":
        raise DibError(f"{key}.path: {source.path} is not a Delta table")

    is_literal = fs.exists(path)
    root = path if is_literal else re.sub(r"/[^/]*[*?[].*", "", path)
    found: dict[str, Any] = {}
    for match, info in (
        {path: fs.info(path)} if is_literal else fs.glob(path, detail=True)
    ).items():
        found |= fs.find(match, detail=True) if info["type"] == "directory" else {match: info}

    if fs.exists(f"{root}/_delta_log") or any("/_delta_log/" in name for name in found):
        # Its files include rows that were overwritten or deleted.
        raise DibError(f"{key}.path: {source.path} takes in a Delta table's files; name its folder")

    files = []
    for name, info in sorted(found.items()):
        below = name.removeprefix(root)
        info = fs.info(name) if info.get("islink") else info
        if (
            info["size"]
            and info["type"] != "directory"
            and not re.search("/[_.][^/=]*(/|$)", below)
        ):
            url = source.path.removesuffix(path) + name
            partitions = tuple(re.findall("/([^/=]+)=[^/]*(?=/)", below))
            files.append(File(url, source.format or format_of(name, key), stamp(info), partitions))
    if not files:
        raise DibError(f"{key}.path: no file with data at {source.path}")
    return files


def literal(url: str) -> str:
    """Spark takes each path that it reads for a pattern."""
    return re.sub(r"([][{}*?\\])", r"\\\1", url)


def stamp(info: dict[str, Any]) -> str:
    return "/".join(str(info.get(fact, "")) for fact in ("size", "mtime", "ETag", "etag"))


def format_of(name: str, key: str) -> str:
    for suffix in reversed(PurePosixPath(name.lower()).suffixes):
        if suffix in FORMATS:
            return FORMATS[suffix]
    raise DibError(f"cannot tell the format of {name}; set {key}.format, or narrow {key}.path")
