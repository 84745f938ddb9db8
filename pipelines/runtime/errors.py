"""Errors that the user can fix, and one-line descriptions of any error."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import unquote

from pipelines.runtime.secrets import redact


class DibError(Exception):
    """An error whose message is one line that names the cause and, where there is one, the fix."""


class DivergenceError(DibError):
    """Training's loss was not finite."""


def suggest(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for an unknown name: the nearest valid name, or else a list of up to 20."""
    names = sorted(valid_names)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"known: {', '.join(names[:20])}{', ...' * (len(names) > 20)}"


def describe(error: BaseException) -> str:
    """Describe any failure in one line of at most 1,000 characters, with secrets hidden.

    Spark wraps what goes wrong on an executor in pages of stack trace. A message of dib's own is
    picked out of those if there is one, and otherwise the innermost cause.
    """
    text = str(error)
    if not isinstance(error, DibError):
        raised = re.findall(r"^[\w.]*(?:DibError|DivergedError): (.+)", text, re.MULTILINE)
        causes = re.findall(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception): .+)", text, re.M)
        first_line = text.strip().partition("\n")[0]
        raised += re.findall(r" DibError: (.+?)(?: SQLSTATE.*)?$", text, re.M)  # raised in SQL
        file = re.search(r"Encountered error while reading file (\S+)\. ", text)
        text = (
            raised[0]
            if raised
            else causes[-1]
            if causes
            else f"{type(error).__name__}: {first_line}"
        )
        if file and not raised:
            text = f"cannot read {unquote(file[1])}: {text}"
    return " ".join(redact(text).split())[:1000]
