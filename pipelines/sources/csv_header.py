"""A CSV file's header. Spark would apply one file's header to all, whatever their column order."""

import csv
import io
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from pipelines import storage
from pipelines.config.sources import Source
from pipelines.errors import DibError
from pipelines.names import slug

HEAD_CHARACTERS = 130_000  # within the csv module's limit on one cell
MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"

Cells = tuple[str, ...]


@dataclass(frozen=True)
class Header:
    separator: str
    names: Cells
    not_data: tuple[Cells, ...]  # the header row, and any title above it
    has_line_breaks: bool  # inside quoted values


def read_header(url: str, source: Source, expected: Collection[str]) -> Header | None:
    """The header is the first row that names an `expected` column. A blank file has none."""
    text = head(url, source.options.get("encoding", "utf-8-sig"))
    given = source.options.get("sep") or source.options.get("delimiter")
    separators = [given.replace(r"\t", "\t")] if given else SEPARATORS
    readings = {separator: rows_of(text, separator) for separator in separators}
    candidates = [
        (len(set(map(slug, row)).intersection(expected)), -index, len(row), separator)
        for separator, rows in readings.items()
        for index, row in enumerate(islice(rows, MAX_TITLE_ROWS))
    ]
    if not candidates:
        return None
    _, back, _, separator = max(candidates)
    rows = readings[separator]
    names = tuple(source.columns or rows[-back])
    has_line_breaks = any("\n" in "".join(row) and len(row) == len(names) for row in rows)
    not_data = () if source.columns else tuple(rows[: 1 - back])
    return Header(separator, names, not_data, has_line_breaks)


def head(url: str, encoding: str) -> str:
    """A stray byte is left for its row to answer for."""
    fs, path = storage.filesystem(url)
    try:
        with fs.open(path, "rt", compression="infer", encoding=encoding, errors="replace") as file:
            text = file.read(HEAD_CHARACTERS)
    except LookupError:
        raise DibError(f"options.encoding: {encoding!r} is not an encoding") from None
    lines = text.splitlines()
    garbled = ["\ufffd" in line for line in lines]
    if any(garbled[:1]) or sum(garbled) > max(len(lines) / 100, 1):
        raise DibError(
            f"{url} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, "
            "or name its encoding, as in `options: {encoding: ISO-8859-1}`"
        )
    return text


def rows_of(text: str, separator: str) -> list[Cells]:
    """The rows that are not blank. A quote that never closes takes the added last row with it."""
    lines = io.StringIO(f"{text}\nend", newline="")
    rows = list(csv.reader(lines, delimiter=separator[0], skipinitialspace=True))[:-1]
    return [tuple(cell.strip() for cell in row) for row in rows if "".join(row).strip()]
