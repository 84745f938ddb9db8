"""Python values as the pipeline would have read them from a log."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
NO_ID = ("", "\\N", "NULL", "null", "nan", "NaN")  # not NA or None, which are also names
EXACT_BELOW = 2**53  # from here on, one float stands for several whole numbers
JAVA_FLOAT = r"^-?[1-9]\.[0-9]+E([7-9]|1[0-5])$"


def as_spark_spells(number: float) -> str:
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, _, exponent = np.format_float_scientific(number, trim="0").partition("e")
    return f"{digits}E{int(exponent)}" if exponent else digits.replace("inf", "Infinity")


@lru_cache(maxsize=2**16, typed=True)
def identifier(value: Any) -> str | None:
    if isinstance(value, str):
        text = re.sub(r"^(-?[0-9]+)\.0$", r"\1", value.strip(" "))
        if re.match(JAVA_FLOAT, text) and float(text).is_integer():
            text = str(int(float(text))) if abs(float(text)) < EXACT_BELOW else text
        return None if text in NO_ID else text
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            if not re.search(rb"[\x00-\x08\x0e-\x1f]", value):
                return identifier(value.decode())
        return value.hex().upper()
    if pd.isna(value):
        return None
    if isinstance(value, float | np.floating):
        if (2**24 if isinstance(value, np.float32) else EXACT_BELOW) <= abs(float(value)) < np.inf:
            raise ValueError(f"the id {value} is a float that has lost digits; pass it as text")
        return str(int(value)) if float(value).is_integer() else as_spark_spells(float(str(value)))
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def number(value: Any) -> float | None:
    """Through text, as a log is read: a float32's 0.1 is 0.1, and so in the same bin."""
    text = "" if pd.isna(value) else str(value).strip().lower()
    return None if text in MISSING else float(text)


def items(value: Any, separator: str) -> list[str] | None:
    """A sequence, an array as JSON or Python spells it, or a separated list."""
    if isinstance(value, str):
        for read in (json.loads, ast.literal_eval) if value.lstrip().startswith("[") else ():
            with suppress(ValueError, SyntaxError):
                return items(list(read(value)), separator)
        value = value.split(separator)
    elif isinstance(value, bytes) or not np.iterable(value):
        return None if pd.isna(value) else items([value], separator)
    return [text for text in map(identifier, value) if text]


def column(values: Iterable[Any], kind: str, separator: str) -> pa.Array:
    if isinstance(values, np.ndarray) and values.dtype != np.float32:
        if kind == "numeric" and values.dtype.kind in "fiu":
            return pa.array(values.astype(float), from_pandas=True)
        values = values.tolist()
    if kind == "numeric":
        return pa.array(list(map(number, values)), pa.float64())
    if kind == "multi":
        return pa.array([items(value, separator) for value in values], pa.list_(pa.string()))
    return pa.array(list(map(identifier, values)), pa.string())


def crossed(parts: Iterable[Any]) -> str:
    def spelled(part: Any) -> str | None:
        if isinstance(part, list):
            return f"[{', '.join(part)}]"
        return as_spark_spells(part) if isinstance(part, float) else part

    return json.dumps(list(map(spelled, parts)), separators=(",", ":"), ensure_ascii=False)


def clock(moment: Any, timezone: str) -> dict[str, str]:
    """The time fields. A time with no zone is in the config's."""
    if not isinstance(moment, datetime | np.datetime64):
        moment = datetime.fromisoformat(moment)
    time = pd.Timestamp(moment)
    local = time.tz_convert(timezone) if time.tzinfo else time
    return {"hour_of_day": str(local.hour), "day_of_week": str(local.isoweekday())}
