"""Reads JSON files into a DataFrame. Spark's own reader keeps only the first object of a line."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from pipelines.io.frames import escape_glob
from pipelines.io.sources.file import File
from pipelines.io.sources.table import FILE, MALFORMED, file_name
from pipelines.io.sources.text_files import TextFiles, encoding_of, has_wide_line_ends
from pipelines.io.sources.values import NUMBER_AS_TEXT
from pipelines.runtime.errors import DibError
from pipelines.runtime.spark_versions import json_schema

# Matches text up to a closing bracket that another object or array follows directly. Brackets
# within strings are skipped.
VALUE = r'(?:[^"}\]]++|"(?:[^"\\\n]++|\\.)*+"|"|[}\]](?!\s*[{\[]))*+[}\]]?'


def read_json(
    spark: SparkSession, files: Sequence[File], options: Mapping[str, str]
) -> DataFrame | None:
    """Read a row for each object, or return None if the files are blank."""
    texts = json_texts(spark, files, options)
    parser_options = {
        k: v for k, v in options.items() if k not in ("encoding", "charset", "multiline")
    }
    parser_options |= {"mode": "PERMISSIVE", "columnnameofcorruptrecord": MALFORMED}
    inferred = json_schema(spark.read.options(**parser_options), texts.select("value"))
    schema = T.StructType([floats_as_text(field) for field in inferred if field.name != MALFORMED])
    if not schema.fields:
        if not inferred.fields:
            return None
        TextFiles(spark, options).head(files[0])  # fails first if the file is not text at all
        raise DibError(
            f"{files[0].url} is not JSON Lines, which has one object on each line; if its objects "
            "span lines, set `options: {multiLine: true}`"
        )
    # With this schema, a lone object is read as an array of one, and what does not parse as null.
    objects = F.from_json("value", T.ArrayType(schema), parser_options).alias("objects")
    rows = texts.select("*", objects).where("objects IS NULL OR size(objects) > 0")
    rows = rows.select("value", FILE, F.explode_outer("objects").alias("object"))
    return rows.select(
        "object.*", F.when(F.isnull("object"), F.col("value")).alias(MALFORMED), FILE
    )


def json_texts(spark: SparkSession, files: Sequence[File], options: Mapping[str, str]) -> DataFrame:
    """Return a row for each top-level JSON value, with its text as `value` and its `FILE`.

    A line may hold many values, since a streaming sink may write no line breaks at all.
    """
    spans_lines, is_wide = options.get("multiline") == "true", has_wide_line_ends(options)
    paths = [escape_glob(file.url) for file in files]
    lines = spark.read.options(**options).text(paths, wholetext=spans_lines or is_wide)
    decoded = F.decode(F.col("value").cast("binary"), encoding_of(options))
    text = F.regexp_replace(decoded, "^\ufeff+", "")
    if is_wide and not spans_lines:
        text = F.explode(F.split(text, "[\r\n]+"))
    lines = lines.select(text.alias("value"), file_name().alias(FILE))
    values = lines.select(F.explode(split_values(F.col("value"))).alias("value"), FILE)
    return values.where(F.col("value").rlike(r"\S"))


def split_values(line: Column) -> Column:
    """Split a line such as `{...}{...}` into an array with the text of each JSON value."""
    may_have_several = line.rlike(r"[}\]]\s*[{\[]")
    several = F.regexp_extract_all(line, F.lit(VALUE), 0)
    return F.when(may_have_several, several).otherwise(F.array(line))


def floats_as_text(field: T.StructField) -> T.StructField:
    """Return the field with its floats retyped as text, and marked as `NUMBER_AS_TEXT`.

    A single `7.0` among 64-bit ids makes Spark infer floats, which would lose the ids' digits.
    """
    is_float = isinstance(field.dataType, T.DoubleType)
    metadata = {NUMBER_AS_TEXT: True} if is_float else {}
    return T.StructField(field.name, without_floats(field.dataType), True, metadata)


def without_floats(data_type: T.DataType) -> T.DataType:
    """Return the type with each double in it, at any depth, replaced by a string."""
    if isinstance(data_type, T.StructType):
        return T.StructType([floats_as_text(field) for field in data_type])
    if isinstance(data_type, T.ArrayType):
        return T.ArrayType(without_floats(data_type.elementType))
    return T.StringType() if isinstance(data_type, T.DoubleType) else data_type
