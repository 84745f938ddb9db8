"""A CSV file's header. Spark would apply one file's header to all, whatever their column order."""

import csv
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from pipelines.io.names import slug

MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"

Cells = tuple[str, ...]


@dataclass(frozen=True)
class Header:
    separator: str
    names: Cells
    not_data: tuple[Cells, ...]  # the header row, and any title above it


def find_header(
    text: str, options: Mapping[str, str], columns: Sequence[str] | None, expected: Collection[str]
) -> Header | None:
    """Find the row of a file's first `text` that names the most `expected` columns.

    A blank file has no header. With `columns` given, only the separator is looked for.
    """
    given = options.get("sep") or options.get("delimiter")
    separators = [given.replace(r"\t", "\t")] if given else SEPARATORS
    readings = {separator: first_rows(text, separator, options) for separator in separators}

    def fit(row: Cells, above: Sequence[Cells]) -> int:
        if columns:
            return len(row) == len(columns)
        named = len(set(map(slug, row)).intersection(expected))
        # One value of a data row, such as `AD` or `video`, can spell a column's name by chance.
        return named if named > 1 or all(is_title(other, row) for other in above) else 0

    candidates = [
        (fit(row, rows[:index]), -index, len(row), separator)
        for separator, rows in readings.items()
        for index, row in enumerate(rows)
    ]
    if not candidates:
        return None
    _, back, _, separator = max(candidates)
    if columns:
        return Header(separator, tuple(columns), ())
    *above, names = readings[separator][: 1 - back]
    return Header(separator, names, (*(row for row in above if is_title(row, names)), names))


def is_title(row: Cells, names: Cells) -> bool:
    """A row above the header that fills most of its columns is data, as in a sorted file."""
    return len(row) != len(names) or sum(map(bool, row)) <= max(1, len(names) // 2)


def first_rows(text: str, separator: str, options: Mapping[str, str]) -> list[Cells]:
    """The first rows that are not blank. Without `multiLine`, a row ends with its line."""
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
