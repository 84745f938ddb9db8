"""The list of forgotten users, and the filters that keep them out of the warehouse.

The list holds a salted SHA-256 digest of each id. It can confirm an id that one already has, but
shows none, and its digests match no hash that a model or another warehouse holds.
"""

import hashlib
import secrets
from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.io.frames import broadcast_if_small, escape_glob
from pipelines.io.sources.values import identifier
from pipelines.runtime import storage

FOLDER = "_forgotten"
FILE = f"{FOLDER}/users.parquet"
IS_FORGOTTEN = "_is_forgotten"
# An id within a line of text is taken to be what one of these matches.
PIECES = (
    r'[^,;|"\x00-\x1f]+',  # a field of a row
    r'(?<=: )[^,;|"\x00-\x1f]+',  # the first field of a row that a message quotes
    r"(?<=')[^']+(?=')",  # a value that a message quotes
    r"""[^\s,;|"'{}\[\]():=/&?\x00-\x1f]+""",  # a word
)


class Forgotten(NamedTuple):
    """Describes the list of one warehouse."""

    location: str
    salt: str
    size: int

    def marked(self, rows: DataFrame, user: Column) -> DataFrame:
        """Add `IS_FORGOTTEN`, which says whether the id `user` is on the list."""
        listed = rows.sparkSession.read.schema("digest string").parquet(escape_glob(self.location))
        listed = broadcast_if_small(listed.toDF("_digest"), self.size)
        digest = F.sha2(F.concat(F.lit(self.salt), user), 256)
        rows = rows.join(listed, digest == F.col("_digest"), "left")
        return rows.withColumn(IS_FORGOTTEN, F.isnotnull("_digest")).drop("_digest")

    def without(self, rows: DataFrame, column: str) -> DataFrame:
        """Leave out the rows that have a forgotten user in this column."""
        return self.marked(rows, F.col(column)).where(~F.col(IS_FORGOTTEN)).drop(IS_FORGOTTEN)

    def among(self, rows: DataFrame, column: str) -> DataFrame:
        """Return the rows that have a forgotten user in this column."""
        return self.marked(rows, F.col(column)).where(IS_FORGOTTEN).drop(IS_FORGOTTEN)

    def mentions(self, rows: DataFrame, column: str) -> DataFrame:
        """Return the distinct texts of this column in which a forgotten user's id occurs.

        A text may be a row of any format, so a number that merely equals an id counts too.
        """
        text = F.col(column)
        values = F.map_values(F.from_json(text, "map<string, string>"))
        parts = (F.regexp_extract_all(text, F.lit(pattern), 0) for pattern in PIECES)
        candidates = F.concat(F.coalesce(values, F.array()), *parts)
        pieces = rows.select(text, F.explode(candidates).alias("_piece"))
        pieces = pieces.withColumn("_piece", identifier(F.col("_piece")))
        return self.among(pieces, "_piece").select(column).distinct()

    def blanked(self, rows: DataFrame, column: str) -> DataFrame:
        """Make this column's text null wherever it mentions a forgotten user."""
        marks = self.mentions(rows, column).toDF("_mention")
        rows = rows.join(marks, F.col(column) == F.col("_mention"), "left")
        return rows.withColumn(column, F.when(F.isnull("_mention"), F.col(column))).drop("_mention")


def forgotten_in(warehouse: str) -> Forgotten | None:
    """Return the list of the warehouse at this path, or None if it has forgotten nobody."""
    if not storage.exists(location := f"{warehouse}/{FILE}"):
        return None
    with storage.open_file(location) as file:
        footer = pq.read_metadata(file)
    return Forgotten(location, footer.metadata[b"salt"].decode(), footer.num_rows)


def add_forgotten(warehouse: str, users: Collection[str]) -> Forgotten:
    """Put these ids on the warehouse's list. No other run may be under way."""
    location, before = f"{warehouse}/{FILE}", forgotten_in(warehouse)
    salt = before.salt if before else secrets.token_hex(16)
    digests = {hashlib.sha256(f"{salt}{user}".encode()).hexdigest() for user in users}
    digests.update(storage.read_parquet(location)["digest"].to_pylist() if before else ())
    storage.write_parquet(location, pa.table({"digest": sorted(digests)}, metadata={"salt": salt}))
    return Forgotten(location, salt, len(digests))
