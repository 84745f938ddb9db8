"""Samples a source's rows onto the driver, and parses them as the pipeline would."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F

from pipelines.io.frames import union
from pipelines.io.names import slug
from pipelines.io.sources.file import File
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import open_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import MALFORMED, Table, explain_read_errors
from pipelines.io.sources.values import flag, identifier, is_missing, is_plausible, moment, number
from pipelines.runtime.errors import DibError

FILES, SCANNED_ROWS, SAMPLE_ROWS, LONGEST_TEXT = 8, 300_000, 20_000, 1000
NEARLY_ALL = 0.95  # the share of a column's values that counts as nearly all

Reading = Literal["id", "number", "flag", "time"]


def spread(files: Sequence[File], limit: int) -> list[File]:
    """Return up to `limit` evenly spaced files, including the first and the last."""
    return [files[n] for n in np.unique(np.linspace(0, len(files) - 1, limit).round().astype(int))]


def first_rows_of_each(tables: Sequence[Table], rows: int) -> list[Table]:
    """Limit each table, which is one file, to its first rows, with at most `rows` in all."""
    return [replace(table, frame=table.frame.limit(rows // len(tables))) for table in tables]


def epoch_seconds(text: Column, pattern: str | None) -> Column:
    """Parse text as a time in epoch seconds, which is null if it is unreadable or implausible."""
    time = moment(identifier(text), pattern)
    return F.when(is_plausible(time), F.unix_seconds(time))


@dataclass(frozen=True)
class Sample:
    """A source's sampled rows as text, with each value parsed as an id, number, flag and time."""

    spark: SparkSession
    path: str
    text: pd.DataFrame  # the rows as text, with slugs as column names and NaN for missing values
    readings: pd.DataFrame  # each distinct text, as the index, parsed as each `Reading`
    spellings: dict[str, str]  # each slug's name in the files
    is_whole: bool  # whether it was drawn from all rows, not just from the start of some files

    @property
    def names(self) -> list[str]:
        return list(self.text)

    def words(self, name: str) -> str:
        """Return the column's slug with camel case split, so that `playTime` gives `play_time`."""
        return slug(re.sub("(?<=[a-z])(?=[A-Z])", " ", self.spellings.get(name, name)))

    def evaluate(self, expression: str) -> pd.Series | None:
        """Evaluate a SQL expression on each row as a flag, giving 1, 0 or NaN.

        Return None if it cannot be computed from the sample's flat columns.
        """
        rows = self.text.rename(columns=self.spellings)
        schema = pa.schema(dict.fromkeys(rows, pa.string()))
        frame = self.spark.createDataFrame(pa.Table.from_pandas(rows, schema, False))
        with suppress(DibError):
            table, text = with_role(
                Table(frame, [File(self.path, "", "")], {}, ()), "", expression, True
            )
            return table.frame.select(flag(text).cast("double")).toArrow()[0].to_pandas()
        return None

    def read(self, name: str, reading: Reading) -> pd.Series:
        """Return the column parsed as `reading`, with NaN where a value does not parse."""
        return self.text[name].map(self.readings[reading])

    def holds(self, name: str, reading: Reading) -> bool:
        """Return whether nearly all of the column's non-missing values parse as `reading`."""
        return self.read(name, reading).count() > NEARLY_ALL * self.text[name].count()

    def times(self, name: str, patterns: Sequence[str]) -> pd.DataFrame:
        """Parse the column with each time pattern, giving a column of epoch seconds for each."""
        texts = self.spark.createDataFrame(pa.table({"text": self.text[name].dropna().unique()}))
        parsed = texts.select("text", *(epoch_seconds(F.col("text"), p) for p in patterns))
        table = parsed.toDF("text", *map(str, range(len(patterns)))).toArrow().to_pandas()
        return table.set_index("text").set_axis(patterns, axis=1).reindex(self.text[name])


def draw(spark: SparkSession, source: Source, key: str, expected: Collection[str]) -> Sample:
    """Return a sample of about `SAMPLE_ROWS` rows at most, from the start of a few of the files.

    `expected` has slugs by which a CSV file's header is recognised, and `key` names the source in
    errors.
    """
    files = list_files(source, key)
    tables = [
        t for file in spread(files, FILES) for t in open_tables(spark, source, [file], expected)
    ]
    frames = [
        table.frame.where(F.col(MALFORMED).isNull()).select(
            *(F.substring(text, 1, LONGEST_TEXT).alias(name) for name, text in table.text.items())
        )
        for table in first_rows_of_each(tables, SCANNED_ROWS)
    ]
    with explain_read_errors():
        counts = [frame.count() for frame in frames]
    if not sum(counts):
        raise DibError(f"{source.origin} has no rows that fit its header")
    share = min(SAMPLE_ROWS / sum(counts), 1.0)
    rows = union(frames).sample(fraction=share, seed=0).toArrow().to_pandas()
    spellings = {slug(name): name for table in tables for name in table.frame.columns}
    rows = rows[list(dict.fromkeys([*(name for name in spellings if name in rows), *rows]))]
    is_whole = len(files) <= FILES and max(counts) < NEARLY_ALL * SCANNED_ROWS / len(tables)
    return with_parsed_text(
        Sample(spark, source.origin, rows, pd.DataFrame(), spellings, is_whole), rows
    )


def with_parsed_text(sample: Sample, rows: pd.DataFrame) -> Sample:
    """Return the sample with `rows` as its text, and each distinct value parsed in every way.

    Values that the pipeline treats as missing become nulls.
    """
    distinct = pa.array(pd.unique(rows.to_numpy().ravel()), pa.string(), from_pandas=True)
    texts, text = sample.spark.createDataFrame(pa.table({"text": distinct})), F.col("text")
    readings = texts.where(~is_missing(text)).select(
        text,
        identifier(text).alias("id"),
        number(text).alias("number"),
        flag(text).cast("double").alias("flag"),
        epoch_seconds(text, None).alias("time"),
    )
    parsed = readings.toArrow().to_pandas().set_index("text")
    rows = rows.apply(lambda values: values.where(parsed.index.get_indexer(values) >= 0, None))
    return replace(sample, text=rows, readings=parsed)
