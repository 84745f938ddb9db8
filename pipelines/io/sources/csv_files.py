"""Reads CSV files that share a header into a DataFrame of text."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.frames import escape_glob
from pipelines.io.names import slug
from pipelines.io.sources.csv_header import Header
from pipelines.io.sources.file import File
from pipelines.io.sources.table import FILE, MALFORMED, check_width, file_name
from pipelines.io.sources.text_files import has_wide_line_ends

OPEN_QUOTE = (
    "has a quote that does not close on its line. If values hold line breaks, set `options: "
    "{multiLine: true}`; if quotes are ordinary text, set `options: {quote: ''}`"
)
SWALLOWED_ROWS = (
    "has a quote that takes in whole rows. If quotes are ordinary text, set `options: {quote: ''}`"
)


def read_csv(
    spark: SparkSession, files: Sequence[File], options: Mapping[str, str], header: Header
) -> DataFrame:
    """Read the files' data rows, with the columns `MALFORMED` and `FILE` added.

    Every cell is read as text, so that an id keeps its zeros and digits. Empty rows are dropped,
    and so are rows that equal the header or a title above it, wherever they are.
    """
    check_width(header.names, files[0])
    names = [name if slug(name) else f"unnamed_{i}" for i, name in enumerate(header.names)]
    cells = [f"c{i}" for i in range(len(names))]
    whole_files = {"multiLine": "true"} if has_wide_line_ends(options) else {}
    reader = spark.read.options(
        columnNameOfCorruptRecord=MALFORMED,
        sep=header.separator,
        escape='"',
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
    ).options(**{**options, **whole_files, "header": "false", "mode": "PERMISSIVE"})
    schema = ", ".join(f"{cell} string" for cell in [*cells, MALFORMED])
    frame = reader.csv([escape_glob(file.url) for file in files], schema=schema)
    for row in [(), *header.not_data]:
        values = [F.lit(cell or None).cast("string") for cell in [*row, *[""] * len(cells)]]
        is_same_row = F.array(*cells) == F.array(*values[: len(cells)])
        frame = frame.where(~(F.col("c0").eqNullSafe(values[0]) & is_same_row))
    if options.get("quote", '"') == '"':
        frame = frame.where(check_quotes(cells, header.separator, options))
    named = (F.col(cell).alias(name) for cell, name in zip(cells, names, strict=True))
    return frame.select(*named, MALFORMED, file_name().alias(FILE))


def check_quotes(cells: Sequence[str], separator: str, options: Mapping[str, str]) -> Column:
    """Return a filter that keeps every row, but fails the query where quotes would lose rows.

    A line break within quotes looks the same as two stray quotes, so the config has to say which it
    is. With `multiLine`, the fault is a value that contains a whole row. Without it, the fault is a
    quote that does not close on its line.
    """
    separator_regex = "".join(f"\\x{{{ord(character):x}}}" for character in separator)
    line, values = F.col(MALFORMED), F.concat_ws("\0", *cells)
    if options.get("multiline") == "true":
        cell = rf"[^\n\x00{separator_regex}]*+"
        whole_row = rf"\n{cell}(?:{separator_regex}(?! ){cell}){{{max(len(cells) - 1, 2)}}}[\n\x00]"
        is_wrong, fault, row_text = values.rlike(whole_row), SWALLOWED_ROWS, values
    elif has_wide_line_ends(options):
        is_wrong, fault, row_text = values.contains("\n"), OPEN_QUOTE, values
    else:
        # A line that was merely cut short inside its quotes is left to be rejected.
        is_odd = F.regexp_count(line, F.lit('"')) % 2 == 1
        is_full = F.regexp_count(line, F.lit(separator_regex)) >= len(cells) - 1
        closes = line.rlike(rf'^(?:[^"]|"")*+(?<!{separator_regex})"({separator_regex}|$)')
        is_wrong, fault, row_text = is_odd & (is_full | closes), OPEN_QUOTE, line
    start = F.translate(F.substring(row_text, 1, 200), "\0\r\n", f"{separator[0]}  ")
    message = F.concat(
        F.lit("DibError: "), file_name(), F.lit(f" {fault}. The row starts: "), start
    )
    return F.when(is_wrong, F.raise_error(message).isNull()).otherwise(True)
