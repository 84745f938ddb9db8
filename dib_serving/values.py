"""Python values as the text that a log would hold for them, and `TextOps` on that text."""

import ast
import json
import math
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from dib_serving.parsing import EXACT_BELOW


class PythonText:
    """`TextOps` on one string, or None."""

    def trim(self, text: str | None) -> str | None:
        return text and text.strip(" ")

    def lower(self, text: str | None) -> str | None:
        return text and text.lower()

    def size(self, values: Any) -> int:
        return len(values or ())

    length = size

    def is_null(self, value: Any) -> bool:
        return value is None

    def is_in(self, text: str | None, words: Collection[str]) -> bool:
        return text in words

    def replace(self, text: str | None, pattern: str, replacement: str) -> str | None:
        return text and re.sub(pattern, replacement, text)

    def coalesce(self, value: Any, fallback: Any) -> Any:
        return fallback if value is None else value

    def matches(self, text: str | None, pattern: str, part: str = "") -> bool:
        return text is not None and part in text and bool(re.search(pattern, text, re.ASCII))

    def to_float(self, text: str | None) -> float | None:
        with suppress(ValueError):
            if text and text.isascii() and "_" not in text:  # as Spark reads numbers
                return None if math.isnan(value := float(text)) else value
        return None

    def whole_digits(self, text: str | None) -> str | None:
        value = self.to_float(text)
        return (
            str(int(value)) if value and value.is_integer() and abs(value) < EXACT_BELOW else None
        )

    def case(self, *cases: tuple[Any, Any], otherwise: Any = None) -> Any:
        return next((value for holds, value in cases if holds), otherwise)

    def split(self, text: str | None, separator: str) -> list[str | None] | None:
        for read in (json.loads, ast.literal_eval) if text and text.lstrip()[:1] == "[" else ():
            with suppress(ValueError, SyntaxError):
                return list(map(as_text, read(text or "")))
        return None if text is None else list(text.split(separator))

    def each(self, values: list | None, read: Callable[[Any], Any]) -> list | None:
        return values and [value for value in map(read, values) if value is not None]


PYTHON = PythonText()


def as_spark_spells(number: float) -> str:
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{digits}E{int(exponent)}" if exponent else digits.replace("inf", "Infinity")


def as_text(value: Any) -> str | None:
    """Spell a single value as the pipeline spells a value of that type in a file."""
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            if not re.search(rb"[\x00-\x08\x0e-\x1f]", value):
                return value.decode()
        return value.hex().upper()
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating):
        if (2**24 if isinstance(value, np.float32) else EXACT_BELOW) <= abs(float(value)) < np.inf:
            raise ValueError(f"the id {value} is a float that has lost digits; pass it as text")
        return str(int(value)) if float(value).is_integer() else as_spark_spells(float(str(value)))
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def crossed(parts: Iterable[Any]) -> str:
    def spelled(part: Any) -> str | None:
        if isinstance(part, list):
            return f"[{', '.join(part)}]"
        return as_spark_spells(part) if isinstance(part, float) else part

    return json.dumps(list(map(spelled, parts)), separators=(",", ":"), ensure_ascii=False)


def overlap(first: list[str] | None, second: list[str] | None) -> float | None:
    """Return the share of the shorter text's distinct words that the other has too."""
    words, others = set(first or ()), set(second or ())
    return len(words & others) / min(len(words), len(others)) if words and others else None


def clock(moment: Any, timezone: str) -> dict[str, str]:
    """The time fields. A time with no zone is in the config's."""
    if not isinstance(moment, datetime | np.datetime64):
        moment = datetime.fromisoformat(moment)
    time = pd.Timestamp(moment)
    local = time.tz_convert(timezone) if time.tzinfo else time
    return {"hour_of_day": str(local.hour), "day_of_week": str(local.isoweekday())}
