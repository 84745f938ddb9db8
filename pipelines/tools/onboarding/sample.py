"""A few rows of a source on the driver, read as the pipeline would read them."""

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
from pipelines.io.sources.listing import File, list_files
from pipelines.io.sources.reading import open_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import MALFORMED, Table, naming_files
from pipelines.io.sources.values import flag, identifier, is_missing, is_plausible, moment, number
from pipelines.runtime.errors import DibError

FILES, SCANNED_ROWS, SAMPLE_ROWS, LONGEST_TEXT = 8, 300_000, 20_000, 1000
MOSTLY = 0.95

Reading = Literal["id", "number", "flag", "time"]


def spread(files: Sequence[File], most: int) -> list[File]:
    """The first, the last, and some between."""
    return [files[n] for n in np.unique(np.linspace(0, len(files) - 1, most).round().astype(int))]


def beginnings(tables: Sequence[Table], rows: int) -> list[Table]:
    """So many `rows` in all, of tables that are a file each."""
    return [replace(table, frame=table.frame.limit(rows // len(tables))) for table in tables]


def seconds(text: Column, pattern: str | None) -> Column:
    time = moment(identifier(text), pattern)
    return F.when(is_plausible(time), F.unix_seconds(time))


@dataclass(frozen=True)
class Sample:
    spark: SparkSession
    path: str
    text: pd.DataFrame  # by slug, with NaN where a value is missing
    readings: pd.DataFrame  # by text
    spellings: dict[str, str]  # each slug's name in the files
    is_whole: bool  # drawn from all rows, not from the start of some files

    @property
    def names(self) -> list[str]:
        return list(self.text)

    def words(self, name: str) -> str:
        """Its slug, with `playTime` cut in two."""
        return slug(re.sub("(?<=[a-z])(?=[A-Z])", " ", self.spellings.get(name, name)))

    def evaluate(self, expression: str) -> pd.Series | None:
        """As a flag, if the sample's flat columns are enough for it."""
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
        return self.text[name].map(self.readings[reading])

    def holds(self, name: str, reading: Reading) -> bool:
        """Whether nearly all of its values read so."""
        return self.read(name, reading).count() > MOSTLY * self.text[name].count()

    def times(self, name: str, patterns: Sequence[str]) -> pd.DataFrame:
        """The column as epoch seconds, by each pattern."""
        texts = self.spark.createDataFrame(pa.table({"text": self.text[name].dropna().unique()}))
        found = texts.select("text", *(seconds(F.col("text"), p) for p in patterns))
        read = found.toDF("text", *map(str, range(len(patterns)))).toArrow().to_pandas()
        return read.set_index("text").set_axis(patterns, axis=1).reindex(self.text[name])


def draw(spark: SparkSession, source: Source, key: str, expected: Collection[str]) -> Sample:
    """`expected` has slugs that mark a CSV file's header, and `key` names the source in errors."""
    files = list_files(source, key)
    tables = [
        t for file in spread(files, FILES) for t in open_tables(spark, source, [file], expected)
    ]
    frames = [
        table.frame.where(F.col(MALFORMED).isNull()).select(
            *(F.substring(text, 1, LONGEST_TEXT).alias(name) for name, text in table.text.items())
        )
        for table in beginnings(tables, SCANNED_ROWS)
    ]
    with naming_files():
        counts = [frame.count() for frame in frames]
    if not sum(counts):
        raise DibError(f"{source.path} has no rows that fit its header")
    share = min(SAMPLE_ROWS / sum(counts), 1.0)
    rows = union(frames).sample(fraction=share, seed=0).toArrow().to_pandas()
    spellings = {slug(name): name for table in tables for name in table.frame.columns}
    rows = rows[list(dict.fromkeys([*(name for name in spellings if name in rows), *rows]))]
    is_whole = len(files) <= FILES and max(counts) < MOSTLY * SCANNED_ROWS / len(tables)
    return with_text(Sample(spark, source.path, rows, pd.DataFrame(), spellings, is_whole), rows)


def with_text(sample: Sample, rows: pd.DataFrame) -> Sample:
    """The sample with these rows, and with each of their values read in every way."""
    distinct = pa.array(pd.unique(rows.to_numpy().ravel()), pa.string(), from_pandas=True)
    texts, text = sample.spark.createDataFrame(pa.table({"text": distinct})), F.col("text")
    readings = texts.where(~is_missing(text)).select(
        text,
        identifier(text).alias("id"),
        number(text).alias("number"),
        flag(text).cast("double").alias("flag"),
        seconds(text, None).alias("time"),
    )
    known = readings.toArrow().to_pandas().set_index("text")
    rows = rows.apply(lambda values: values.where(known.index.get_indexer(values) >= 0, None))
    return replace(sample, text=rows, readings=known)
