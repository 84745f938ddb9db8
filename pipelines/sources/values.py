"""Text as logs spell it, to values. Whatever cannot be read for certain becomes null."""

from collections.abc import Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from dib_serving.values import EXACT_BELOW, JAVA_FLOAT, MISSING, NO_ID

MAX_VALUE_BYTES, MAX_LIST_VALUES = 10**6, 10**4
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


def identifier(text: Column) -> Column:
    """`7.0` is the id `7`, and `1.2345678E7` is `12345678`: that is how pandas and Spark save a
    column of ids that has become one of floats."""
    text = F.trim(text)
    whole = F.regexp_replace(text, r"^(-?\d+)\.0$", "$1")
    exact = text.cast("double").cast("bigint")
    is_exact = text.contains("E") & text.rlike(JAVA_FLOAT) & (exact == text.cast("double"))
    return (
        F.when(text.endswith(".0"), whole)
        .when(is_exact & (F.abs(exact) < EXACT_BELOW), exact.cast("string"))
        .when(~text.isin(*NO_ID), text)
    )


def is_rounded(identifier: Column) -> Column:
    """Whether an id is spelled as a float that is too large to have kept all its digits."""
    return identifier.rlike(r"^-?\d(\.\d+[eE]\+?|[eE]\+)\d\d?$")


def is_missing(text: Column) -> Column:
    return text.isNull() | F.lower(F.trim(text)).isin(*MISSING)


def number(text: Column) -> Column:
    """Takes decimal commas and grouped digits, except `1,234`, which could be either."""
    text = F.trim(text)
    decimal_comma = r"^-?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$"
    spaced = r"^-?\d{1,3}(\h\d{3})+([.,]\d+)?$"
    respelled = (
        F.when(text.rlike(r"^-?[1-9]\d{0,2},\d{3}$"), None)
        .when(text.rlike(spaced), F.translate(text, ", \xa0\u202f", "."))
        .when(text.rlike(decimal_comma), F.translate(text, ",.", "."))
        .when(text.rlike(r"^-?\d{1,3}(,\d{3})+(\.\d+)?$"), F.translate(text, ",", ""))
    )
    value = F.coalesce(text.try_cast("double"), respelled.try_cast("double"))
    return F.nanvl(value, F.lit(None).cast("double"))


def flag(text: Column) -> Column:
    word, value = F.lower(F.trim(text)), number(text)
    return (
        F.when(word.isin("1", *TRUE), True)
        .when(word.isin("0", *FALSE), False)
        .when(value.isin(0, 1), value == 1)
    )


def items(text: Column, separator: str = ",") -> Column:
    """A JSON array, or a separated list."""
    listed = F.when(F.ltrim(text).startswith("["), F.from_json(text, "array<string>"))
    values = F.transform(F.coalesce(listed, F.split(text, f"[{separator}]")), identifier)
    return F.array_compact(values)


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
