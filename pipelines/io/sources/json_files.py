"""JSON files as a DataFrame. Spark's own reader keeps only the first object of each line."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from pipelines.io.frames import literal
from pipelines.io.sources.listing import File
from pipelines.io.sources.table import FILE, MALFORMED, file_name
from pipelines.io.sources.text_files import TextFiles, encoding_of, has_wide_line_ends
from pipelines.io.sources.values import NUMBER_AS_TEXT
from pipelines.runtime.errors import DibError

# Text up to a bracket that ends one value where another follows, with strings passed over whole.
VALUE = r'(?:[^"}\]]++|"(?:[^"\\\n]++|\\.)*+"|"|[}\]](?!\s*[{\[]))*+[}\]]?'


def read_json(
    spark: SparkSession, files: Sequence[File], options: Mapping[str, str]
) -> DataFrame | None:
    """Read a row for each object, or return None if the files are blank."""
    texts = json_texts(spark, files, options)
    parsing = {k: v for k, v in options.items() if k not in ("encoding", "charset", "multiline")}
    parsing |= {"mode": "PERMISSIVE", "columnnameofcorruptrecord": MALFORMED}
    inferred = spark.read.options(**parsing).json(texts.select("value")).schema
    schema = T.StructType([exact(field) for field in inferred if field.name != MALFORMED])
    if not schema.fields:
        if not inferred.fields:
            return None
        TextFiles(spark, options).head(files[0])
        raise DibError(
            f"{files[0].url} is not JSON Lines, which has one object on each line; if its objects "
            "span lines, set `options: {multiLine: true}`"
        )
    # With this schema, a lone object is read as an array of one, and what does not parse as null.
    objects = F.from_json("value", T.ArrayType(schema), parsing).alias("objects")
    rows = texts.select("*", objects).where("objects IS NULL OR size(objects) > 0")
    rows = rows.select("value", FILE, F.explode_outer("objects").alias("object"))
    return rows.select(
        "object.*", F.when(F.isnull("object"), F.col("value")).alias(MALFORMED), FILE
    )


def json_texts(spark: SparkSession, files: Sequence[File], options: Mapping[str, str]) -> DataFrame:
    """Each top-level `value` as text, with its `FILE`. A sink may write no line breaks at all."""
    spans_lines, is_wide = options.get("multiline") == "true", has_wide_line_ends(options)
    paths = [literal(file.url) for file in files]
    lines = spark.read.options(**options).text(paths, wholetext=spans_lines or is_wide)
    text = F.ltrim(F.decode(F.col("value").cast("binary"), encoding_of(options)), F.lit("\ufeff"))
    if is_wide and not spans_lines:
        text = F.explode(F.split(text, "[\r\n]+"))
    lines = lines.select(text.alias("value"), file_name().alias(FILE))
    values = lines.select(F.explode(split_values(F.col("value"))).alias("value"), FILE)
    return values.where(F.col("value").rlike(r"\S"))


def split_values(line: Column) -> Column:
    may_have_several = line.rlike(r"[}\]]\s*[{\[]")
    several = F.regexp_extract_all(line, F.lit(VALUE), 0)
    return F.when(may_have_several, several).otherwise(F.array(line))


def exact(field: T.StructField) -> T.StructField:
    """Have a column of floats read as text, since one `7.0` among 64-bit ids makes it one."""
    is_float = isinstance(field.dataType, T.DoubleType)
    metadata = {NUMBER_AS_TEXT: True} if is_float else {}
    return T.StructField(field.name, without_floats(field.dataType), True, metadata)


def without_floats(kind: T.DataType) -> T.DataType:
    if isinstance(kind, T.StructType):
        return T.StructType([exact(field) for field in kind])
    if isinstance(kind, T.ArrayType):
        return T.ArrayType(without_floats(kind.elementType))
    return T.StringType() if isinstance(kind, T.DoubleType) else kind
