"""Text as logs spell it, to values. Whatever cannot be read for certain becomes null."""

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
NUMBER_AS_TEXT = "dib.number"  # marks a column's metadata
TRUE, FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")


def as_text(value: Column, kind: T.DataType) -> Column:
    """One spelling for a value, whatever type a file gave it."""
    if isinstance(kind, T.StringType):
        return value
    if isinstance(kind, T.DecimalType):
        return F.when(value == 0, "0").otherwise(
            F.regexp_replace(value.cast("string"), r"\.0+$", "")
        )
    if isinstance(kind, T.FractionalType):
        whole, digits = value.try_cast("bigint"), value.cast("string")
        exact_below = 2**24 if isinstance(kind, T.FloatType) else EXACT_BELOW
        spelled = (
            F.when(F.abs(value) >= exact_below, F.replace(digits, F.lit("E"), F.lit("E+")))
            .when(whole == value, whole.cast("string"))
            .otherwise(digits)
        )
        return F.when(~F.isnan(value), spelled)
    if isinstance(kind, T.TimestampType):
        # With its offset: in the hour that repeats each autumn, the local time alone is ambiguous.
        return F.date_format(value, "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX")
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.BinaryType):
        return F.to_json(F.transform(value, lambda part: as_text(part, T.BinaryType())))
    if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
        return F.to_json(value)
    if isinstance(kind, T.BinaryType):
        # Hive and Impala store text so. Other bytes, such as a packed UUID, have no other spelling.
        text = value.cast("string")
        is_text = F.is_valid_utf8(text) & ~text.rlike(r"[\x00-\x08\x0e-\x1f]")
        return F.when(is_text, text).otherwise(F.hex(value))
    return value.cast("string")


def field_as_text(value: Column, field: T.StructField) -> Column:
    """Like `as_text`. Numbers that were read as text get the spelling that floats have, unless they
    are whole."""
    if field.metadata.get(NUMBER_AS_TEXT):
        spelled = as_text(value.try_cast("double"), T.DoubleType())
        return F.when(value.rlike(r"^-?\d+$"), value).otherwise(spelled)
    return as_text(value, field.dataType)


def overlong(names: Iterable[str]) -> Column:
    """The first of these text columns whose value is past the limit, or null."""
    each = (F.when(F.octet_length(name) > MAX_VALUE_BYTES, name) for name in names)
    return F.coalesce(*each, F.lit(None).cast("string"))


class SparkText:
    """`parsing.TextOps` on Spark columns."""

    trim, lower, length = staticmethod(F.trim), staticmethod(F.lower), staticmethod(F.octet_length)
    size, is_null, coalesce = staticmethod(F.size), staticmethod(F.isnull), staticmethod(F.coalesce)
    replace = staticmethod(F.regexp_replace)

    def is_in(self, text: Column, words: Collection[str]) -> Column:
        return text.isin(*words)

    def matches(self, text: Column, pattern: str, part: str = "") -> Column:
        return text.contains(part) & text.rlike(pattern) if part else text.rlike(pattern)

    def to_float(self, text: Column) -> Column:
        return F.nanvl(text.try_cast("double"), F.lit(None).cast("double"))

    def whole_digits(self, text: Column) -> Column:
        value = text.try_cast("double")
        whole = value.try_cast("bigint")
        return F.when((whole == value) & (F.abs(whole) < EXACT_BELOW), whole.cast("string"))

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
    return parsing.identifier(SPARK, text)


number: Callable[[Column], Column] = partial(parsing.number, SPARK)
is_missing: Callable[[Column], Column] = partial(parsing.is_missing, SPARK)


def is_rounded(identifier: Column) -> Column:
    """Whether an id is spelled as a float that is too large to have kept all its digits."""
    return identifier.rlike(r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$")


def flag(text: Column) -> Column:
    word, value = F.lower(F.trim(text)), number(text)
    return (
        F.when(word.isin("1", *TRUE), True)
        .when(word.isin("0", *FALSE), False)
        .when(value.isin(0, 1), value == 1)
    )


def is_plausible(time: Column) -> Column:
    return F.year(time).between(1971, 2199)


def moment(text: Column, pattern: str | None) -> Column:
    """Year-first dates, or epoch times, whose unit shows in their size. Else give a `pattern`.

    Digits that could be either, as 2026030110 is an hour of 2026 or a second of 2034, are not read.
    """
    if pattern:
        return F.try_to_timestamp(text, F.lit(pattern))
    year_first = F.regexp_replace(text, r"^(\d{4})[/.](\d\d?)[/.]", "$1-$2-")
    epoch = text.try_cast("decimal(28,6)")
    micros = (
        F.when(epoch < 10**8, None)
        .when(epoch < 10**11, epoch * 1_000_000)
        .when(epoch < 10**14, epoch * 1000)
        .when(epoch < 10**17, epoch)
        .otherwise(epoch / 1000)
    )
    return (
        F.when(text.like("____-__-__%"), text.try_cast("timestamp"))
        .when(text.rlike(r"^\d{4}[-/.]\d\d?[-/.]\d"), year_first.try_cast("timestamp"))
        .when(text.rlike(r"^\d{8}$"), F.try_to_timestamp(text, F.lit("yyyyMMdd")))
        .when(text.rlike(r"^\d{14}$"), F.try_to_timestamp(text, F.lit("yyyyMMddHHmmss")))
        .when(text.rlike(r"^(20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d|[12]\d{11})$"), None)
        .otherwise(F.timestamp_micros(micros.try_cast("bigint")))
    )
