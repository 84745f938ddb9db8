"""Read the ids of the users to forget. No message repeats one, since messages end up in logs."""

import csv
from collections.abc import Iterable
from pathlib import Path

from dib_serving.kinds import KINDS
from pipelines.runtime.errors import DibError

MAX_USERS = 1_000_000
MAX_FILE_BYTES = 2**28


def ids_in_file(path: Path) -> list[str]:
    """Return the ids of a UTF-8 file that has one on each line. A header counts as one more id."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise DibError(f"--users: {path} is over {MAX_FILE_BYTES // 2**20} MB, the limit")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise DibError(f"--users: cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise DibError(f"--users: {path} is not UTF-8 text") from None
    ids: list[str] = []
    for number, line in enumerate(lines, 1):
        text = line.strip().strip(",;")  # a spreadsheet may add empty columns
        is_quoted = text.startswith('"') and text.endswith('"')
        cells = next(csv.reader([text])) if is_quoted else [text]
        if len(cells) > 1 or "\0" in text or (not is_quoted and set(text) & set(',;\t"')):
            raise DibError(
                f"--users: line {number} of {path} is not one id in UTF-8; keep only that column, "
                "and put an id that has a comma or a semicolon in double quotes"
            )
        ids += filter(None, cells)
    return ids


def as_stored(users: Iterable[object]) -> set[str]:
    """Return the ids as the tables spell them, in which `7.0` is `7`. Refuse none, or too many."""
    ids = {KINDS["categorical"].read(user, ",") for user in users} - {None}
    if not ids:
        raise DibError("name a user to forget, with --user ID or --users FILE")
    if len(ids) > MAX_USERS:
        raise DibError(f"at most {MAX_USERS:,} users can be forgotten at once, not {len(ids):,}")
    return ids
