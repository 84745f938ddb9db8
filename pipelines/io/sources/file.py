"""What a source is made of: files, or one table."""

import re
from dataclasses import dataclass, field

DELTA_COMMIT = r"/_delta_log/(\d+)\.json"
SCHEME_AND_HOST = r"^[\w+.-]+:(//[^/]*)?"
# A catalog's table is of one of these kinds, or else "delta". A Hive table is a folder of files
# that the catalog knows. Whatever else Spark can read by name, such as a view, counts as a query.
ICEBERG, HIVE, QUERY = "iceberg", "hive", "query"


@dataclass(frozen=True)
class File:
    """A file, or a whole table."""

    url: str  # or the table's name in the catalog
    format: str
    stamp: str  # changes when the content does
    partitions: tuple[str, ...] = ()  # the names in its `name=value` folders
    # Of a table, only these data files are read. They are named as `File.name` names a file.
    data_files: frozenset[str] | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        """Return the path without its scheme and host, as the table `rejected` shows it."""
        return without_host(self.url)

    @property
    def is_in_catalog(self) -> bool:
        return "/" not in self.url

    @property
    def has_data_files(self) -> bool:
        """Return whether this is a table whose data files can be read one by one."""
        return self.format in ("delta", ICEBERG, HIVE)

    @property
    def size(self) -> int:
        """Return the file's size in bytes. A table's size is not known, and counts as 0."""
        is_table = self.has_data_files or self.is_in_catalog
        return 0 if is_table else int(self.stamp.partition("/")[0])


def without_host(url: str) -> str:
    return re.sub(SCHEME_AND_HOST, "", url)


def delta_version(stamp: str) -> int:
    """Return the version that a Delta table had when it got this stamp."""
    return int(re.findall(DELTA_COMMIT, stamp)[-1])
