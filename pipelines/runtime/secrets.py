"""Keeps the credentials that this process was given out of all that it prints and stores."""

import json
import os
import re
from collections.abc import Mapping

SECRET_KEY = re.compile(
    r"(?i)secret|passw|token|credential|(access|account|private|api|encryption)[._-]?key|\bsas\b"
)
PUBLIC_KEY = re.compile(r"(?i)(provider|class|type|file|path|dir|endpoint|enabled)$")
IN_URL = re.compile(
    r"""(?ix)
    (://[^/\s:@]*:) (?!\d+[/,]) [^\s@"]+ (?=@)  # a password, which unlike a port is no number
    | (https?://) [^/\s:@]+ (?=@)  # a token in the user's place
    | ([?&][\w-]* (?:sig|token|passw|secret|key) [\w-]*=) [^\s&'"]+
    """
)
MIN_LENGTH = 6  # a shorter value is a flag or a number, and would match all over a message
HIDDEN = "***"

secret_values: set[str] = set()


def remember(settings: object, key: str = "") -> None:
    """Record each value in `settings`, at any depth, whose key suggests a secret, for `redact`."""
    if isinstance(settings, Mapping):
        for name, value in settings.items():
            remember(value, str(name))
    elif isinstance(settings, list):
        for value in settings:
            remember(value, key)
    elif SECRET_KEY.search(key) and not PUBLIC_KEY.search(key) and len(str(settings)) >= MIN_LENGTH:
        secret_values.update([str(settings), json.dumps(str(settings))[1:-1]])


def redact(text: str) -> str:
    """Hide the secrets in the text: remembered ones, the environment's, and those within URLs."""
    remember(os.environ)
    for secret in sorted(secret_values, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return redact_urls(text)


def redact_urls(text: str) -> str:
    """Hide only the passwords, tokens and signatures within URLs.

    Use this for paths that must stay usable. `redact` could spoil them, since a weak password may
    well be a folder's name too.
    """
    return IN_URL.sub(rf"\1\2\3{HIDDEN}", text)
