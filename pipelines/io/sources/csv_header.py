"""Finds a CSV file's header and separator.

Spark would apply one file's header to all files, whatever the order of their columns.
"""

import csv
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from pipelines.io.names import slug

MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"

Cells = tuple[str, ...]


@dataclass(frozen=True)
class Header:
    """The layout of a CSV file. Files with equal headers can be read together."""

    separator: str
    names: Cells
    not_data: tuple[Cells, ...]  # the header row, and any title above it


def find_header(
    text: str, options: Mapping[str, str], columns: Sequence[str] | None, expected: Collection[str]
) -> Header | None:
    """Find the header: the row of `text`, a file's start, that names the most `expected` columns.

    Each separator is tried, unless the options name one. Ties go to the earlier row, and then to
    the wider one. A blank file gives None. If `columns` is given, the file has no header row, and
    only the separator is looked for.
    """
    configured = options.get("sep") or options.get("delimiter")
    separators = [configured.replace(r"\t", "\t")] if configured else SEPARATORS
    rows_by_separator = {
        separator: first_rows(text, separator, options) for separator in separators
    }

    def header_score(row: Cells, above: Sequence[Cells]) -> int:
        """Rate how well the row fits as the header, given the rows `above` it."""
        if columns:
            return len(row) == len(columns)
        name_count = len(set(map(slug, row)).intersection(expected))
        # A value, such as `AD` or `video`, can spell a column's name by chance. So a row that holds
        # a number is taken for data, unless only titles are above it.
        has_number = any(re.fullmatch(r"-?[\d.]+", cell) for cell in row)
        return 0 if has_number and not all(is_title(other, row) for other in above) else name_count

    candidates = [
        (header_score(row, rows[:index]), -index, len(row), separator)
        for separator, rows in rows_by_separator.items()
        for index, row in enumerate(rows)
    ]
    if not candidates:
        return None
    _, negated_index, _, separator = max(candidates)
    if columns:
        return Header(separator, tuple(columns), ())
    *above, names = rows_by_separator[separator][: 1 - negated_index]
    return Header(separator, names, (*(row for row in above if is_title(row, names)), names))


def is_title(row: Cells, names: Cells) -> bool:
    """Return whether a row above the header `names` is a title rather than data.

    A row that has the header's width and fills most of its columns is data, as in a sorted file.
    """
    return len(row) != len(names) or sum(map(bool, row)) <= max(1, len(names) // 2)


def first_rows(text: str, separator: str, options: Mapping[str, str]) -> list[Cells]:
    """Parse the first rows that are not blank. Without `multiLine`, a row ends with its line."""
    quote = options.get("quote", '"')[:1] or None
    lines = io.StringIO(text, newline="")
    parts = [lines] if options.get("multiline") == "true" else ([line] for line in lines)
    rows = (
        row
        for part in parts
        for row in csv.reader(part, delimiter=separator[0], quotechar=quote, skipinitialspace=True)
    )
    filled = (tuple(cell.strip() for cell in row) for row in rows if "".join(row).strip())
    return list(islice(filled, MAX_TITLE_ROWS))
