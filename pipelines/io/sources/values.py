"""Converts between values and the text that logs hold, on Spark columns.

Whatever cannot be read for certain becomes null.
"""

from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dib_serving import parsing
from dib_serving.parsing import EXACT_BELOW

MAX_VALUE_BYTES = 10**6
TOO_LONG = f"has a value of over {MAX_VALUE_BYTES:,} bytes, the limit"
NUMBER_AS_TEXT = "dib.number"  # this key in its metadata marks a column of floats read as text
TRUE, FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")


def as_text(value: Column, data_type: T.DataType) -> Column:
    """Return the value as text, spelled the same way whatever type its file gave it.

    So the integer 7, the float 7.0 and the decimal 7.00 all give `7`. NaN gives null, and arrays,
    maps and structs give JSON.
    """
    if isinstance(data_type, T.StringType):
        return value
    if isinstance(data_type, T.DecimalType):
        return F.when(value == 0, "0").otherwise(
            F.regexp_replace(value.cast("string"), r"\.0+$", "")
        )
    if isinstance(data_type, T.FractionalType):
        whole, digits = value.cast("bigint"), value.cast("string")
        exact_below = 2**24 if isinstance(data_type, T.FloatType) else EXACT_BELOW
        spelled = (
            F.when(F.abs(value) >= exact_below, F.replace(digits, F.lit("E"), F.lit("E+")))
            .when(whole == value, whole.cast("string"))
            .otherwise(digits)
        )
        return F.when(~F.isnan(value), spelled)
    if isinstance(data_type, T.TimestampType):
        # Keep the offset: in the hour that repeats each autumn, the local time alone is ambiguous.
        return F.date_format(value, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.BinaryType):
        return F.to_json(F.transform(value, lambda part: as_text(part, T.BinaryType())))
    if isinstance(data_type, T.ArrayType | T.MapType | T.StructType):
        return F.to_json(value)
    if isinstance(data_type, T.BinaryType):
        # Hive and Impala store text as bytes. Other bytes, such as a packed UUID, become hex.
        text = value.cast("string")
        is_utf8 = F.encode(F.decode(value, "UTF-8"), "UTF-8") == value
        is_text = is_utf8 & ~text.rlike(r"[\x00-\x08\x0e-\x1f]")
        return F.when(is_text, text).otherwise(F.hex(value))
    return value.cast("string")


def field_as_text(value: Column, field: T.StructField) -> Column:
    """Return the value as `as_text` does, but also respell numbers that were read as text.

    In a field that is marked `NUMBER_AS_TEXT`, plain digits stay as they are, and any other number
    gets the spelling of a float.
    """
    if field.metadata.get(NUMBER_AS_TEXT):
        spelled = as_text(value.cast("double"), T.DoubleType())
        return F.when(value.rlike(r"^-?\d+$"), value).otherwise(spelled)
    return as_text(value, field.dataType)


def first_overlong_column(names: Iterable[str]) -> Column:
    """Return the name of the first of these columns whose value is over the size limit, or null."""
    name_if_long = (F.when(F.octet_length(name) > MAX_VALUE_BYTES, name) for name in names)
    return F.coalesce(*name_if_long, F.lit(None).cast("string"))


class SparkText:
    """Implements `parsing.TextOps`, which documents the methods, on Spark columns."""

    trim, lower, length = staticmethod(F.trim), staticmethod(F.lower), staticmethod(F.octet_length)
    size, is_null, coalesce = staticmethod(F.size), staticmethod(F.isnull), staticmethod(F.coalesce)
    replace = staticmethod(F.regexp_replace)

    def is_in(self, text: Column, words: Collection[str]) -> Column:
        return text.isin(*words)

    def matches(self, text: Column, pattern: str, part: str = "") -> Column:
        return text.contains(part) & text.rlike(pattern) if part else text.rlike(pattern)

    def to_float(self, text: Column) -> Column:
        return F.nanvl(text.cast("double"), F.lit(None).cast("double"))

    def whole_digits(self, text: Column) -> Column:
        value = text.cast("double")
        whole = value.cast("bigint")
        return F.when((whole == value) & (F.abs(value) < EXACT_BELOW), whole.cast("string"))

    def case(self, *cases: tuple[Column, Any], otherwise: Any = None) -> Column:
        chain = reduce(lambda chain, case: chain.when(*case), cases[1:], F.when(*cases[0]))
        return chain.otherwise(otherwise)

    def split(self, text: Column, separator: str) -> Column:
        array = F.when(F.ltrim(text).startswith("["), F.from_json(text, "array<string>"))
        return F.coalesce(array, F.split(text, f"[{separator}]"))

    def each(self, values: Column, read: Callable[[Column], Column]) -> Column:
        return F.array_compact(F.transform(values, read))


SPARK: Any = SparkText()


def identifier(text: Column) -> Column:
    """Read an id. `7.0` gives `7`, and a word that stands for no id gives null."""
    return parsing.identifier(SPARK, text)


number: Callable[[Column], Column] = partial(parsing.number, SPARK)
is_missing: Callable[[Column], Column] = partial(parsing.is_missing, SPARK)


def is_rounded_id(identifier: Column) -> Column:
    """Return whether an id is spelled as a float that is too large to have kept all its digits."""
    return identifier.rlike(r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$")


def flag(text: Column) -> Column:
    """Read a boolean from a word such as `true` or `n`, or from 0 or 1. Anything else is null."""
    word, value = F.lower(F.trim(text)), number(text)
    return (
        F.when(word.isin("1", *TRUE), True)
        .when(word.isin("0", *FALSE), False)
        .when(value.isin(0, 1), value == 1)
    )


def number_or_flag(text: Column) -> Column:
    """Read a number, or a boolean as 0 or 1. Anything else is null."""
    return F.coalesce(number(text), flag(text).cast("double"))


def is_plausible(time: Column) -> Column:
    """Return whether the time is in the years 1971 to 2199, unlike the usual placeholders."""
    return F.year(time).between(1971, 2199)


def moment(text: Column, pattern: str | None) -> Column:
    """Parse text as a timestamp, with the Spark datetime `pattern` if there is one.

    Without a pattern, it reads year-first dates, and epoch times from seconds to nanoseconds, whose
    unit is told by their size. Digits that could be either give null: 2026030110 is an hour of 2026
    or a second of 2034.
    """
    if pattern:
        return F.try_to_timestamp(text, F.lit(pattern))
    year_first = F.regexp_replace(text, r"^(\d{4})[/.](\d\d?)[/.]", "$1-$2-")
    epoch = text.cast("decimal(28,6)")
    is_millis = (F.octet_length(text) == 13) & (text.cast("bigint") >= 10**12)
    micros = (
        F.when(epoch < 10**8, None)
        .when(epoch < 10**11, epoch * 1_000_000)
        .when(epoch < 10**14, epoch * 1000)
        .when(epoch < 10**17, epoch)
        .otherwise(epoch / 1000)
    )
    # The two usual spellings come first, since they need no regular expression and no decimal.
    return (
        F.when(text.like("____-__-__%"), text.cast("timestamp"))
        .when(is_millis, F.timestamp_millis(text.cast("bigint")))
        .when(text.rlike(r"^\d{4}[-/.]\d\d?[-/.]\d"), year_first.cast("timestamp"))
        .when(text.rlike(r"^\d{8}$"), F.try_to_timestamp(text, F.lit("yyyyMMdd")))
        .when(text.rlike(r"^\d{14}$"), F.try_to_timestamp(text, F.lit("yyyyMMddHHmmss")))
        .when(text.rlike(r"^(20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d|[12]\d{11})$"), None)
        .otherwise(F.timestamp_micros(micros.cast("bigint")))
    )
