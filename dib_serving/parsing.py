"""How the text of a log becomes ids, numbers and lists, for the pipeline and the scorer alike.

Each rule is written once, in terms of `TextOps`. The pipeline applies it to Spark columns and the
scorer to Python strings, so the two cannot read a value differently.
"""

from collections.abc import Callable, Collection
from typing import Any, Protocol

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "\\n")
NO_ID = ("", "\\N", "NULL", "null", "nan", "NaN")  # not NA or None, which are also names
EXACT_BELOW = 2**53  # from here on, one float stands for several whole numbers
JAVA_FLOAT = r"^-?[1-9]\.[0-9]+E([7-9]|1[0-5])$"
SPACE = "[ \xa0\u202f]"  # as it groups digits


class TextOps(Protocol):
    """Operations on a value that may be null. Null goes in and null comes out, or false."""

    def trim(self, text: Any) -> Any: ...
    def lower(self, text: Any) -> Any: ...
    def length(self, text: Any) -> Any: ...
    def is_null(self, value: Any) -> Any: ...
    def is_in(self, text: Any, words: Collection[str]) -> Any: ...
    def replace(self, text: Any, pattern: str, replacement: str) -> Any: ...
    def coalesce(self, value: Any, fallback: Any) -> Any: ...

    def matches(self, text: Any, pattern: str, part: str = "") -> Any:
        """Test a regular expression. Any match contains `part`, which is quicker to look for."""

    def to_float(self, text: Any) -> Any:
        """Read a number as code writes it, such as `-1.5e3`. Anything else, and NaN, is null."""

    def whole_digits(self, text: Any) -> Any:
        """Write out a float that is a whole number below `EXACT_BELOW`. Any other is null."""

    def case(self, *cases: tuple[Any, Any], otherwise: Any = None) -> Any:
        """Choose the value of the first pair whose condition holds."""

    def split(self, text: Any, separator: str) -> Any:
        """Read an array as JSON or Python writes it, or else a separated list."""

    def each(self, values: Any, read: Callable[[Any], Any]) -> Any:
        """Apply `read` to each value of a list, and leave out the nulls."""

    def size(self, values: Any) -> Any: ...


def is_missing(ops: TextOps, text: Any) -> Any:
    return ops.is_null(text) | ops.is_in(ops.lower(ops.trim(text)), MISSING)


def identifier(ops: TextOps, text: Any) -> Any:
    """Read an id. `7.0` is `7`, and `1.2345678E7` is `12345678`, since that is how pandas and
    Spark save a column of ids that has become one of floats."""
    text = ops.trim(text)
    return ops.case(
        (ops.matches(text, r"^-?\d+\.0$", ".0"), ops.replace(text, r"\.0$", "")),
        (ops.matches(text, JAVA_FLOAT, "E"), ops.coalesce(ops.whole_digits(text), text)),
        (ops.is_in(text, NO_ID), None),
        otherwise=text,
    )


def number(ops: TextOps, text: Any) -> Any:
    """Read a number, with a decimal comma or grouped digits too. `1,234` could be either, so it is
    null."""
    text = ops.trim(text)
    with_point = ops.replace(ops.replace(text, rf"{SPACE}|\.(?=.*,)", ""), ",", ".")
    respelled = ops.case(
        (ops.matches(text, r"^-?[1-9]\d{0,2},\d{3}$"), None),
        (ops.matches(text, rf"^-?\d{{1,3}}({SPACE}\d{{3}})+([.,]\d+)?$"), with_point),
        (ops.matches(text, r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"), with_point),
        (ops.matches(text, r"^-?\d{1,3}(,\d{3})+(\.\d+)?$"), ops.replace(text, ",", "")),
    )
    return ops.coalesce(ops.to_float(text), ops.to_float(respelled))


def items(ops: TextOps, text: Any, separator: str) -> Any:
    """Read a list of ids."""
    return ops.each(ops.split(text, separator), lambda value: identifier(ops, value))
