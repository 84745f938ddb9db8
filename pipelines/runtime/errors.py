"""Errors that the user can mend."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from urllib.parse import unquote

from pipelines.runtime.secrets import redact


class DibError(Exception):
    """Its message is one line that names the cause and, where there is one, the fix."""


class DivergenceError(DibError):
    """Training's loss was not finite."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else some of them."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"known: {', '.join(names[:20])}{', ...' * (len(names) > 20)}"


def describe(error: BaseException) -> str:
    """One line for any failure. Spark wraps what goes wrong on an executor in pages of trace."""
    text = str(error)
    if not isinstance(error, DibError):
        raised = re.findall(r"^[\w.]*(?:DibError|DivergedError): (.+)", text, re.MULTILINE)
        causes = re.findall(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception): .+)", text, re.M)
        first = text.strip().partition("\n")[0]
        raised += re.findall(r"\[USER_RAISED_EXCEPTION\] (.+) SQLSTATE", text)
        file = re.search(r"Encountered error while reading file (\S+)\. ", text)
        text = raised[0] if raised else causes[-1] if causes else f"{type(error).__name__}: {first}"
        if file and not raised:
            text = f"cannot read {unquote(file[1])}: {text}"
    return " ".join(redact(text).split())[:1000]
