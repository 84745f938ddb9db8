"""Read the files that a user may supply for top-K: candidates and popularity."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from pipelines.io.forgotten import forgotten_in
from pipelines.io.frames import union
from pipelines.io.names import mentioned_columns
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import read_tables
from pipelines.io.sources.roles import with_role
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import FILE, MALFORMED
from pipelines.io.sources.values import identifier, number
from pipelines.runtime.errors import DibError
from pipelines.stages.recommend.settings import Candidates, Popularity
from pipelines.stages.stats.items import MIN_FORECAST


def read_roles(
    spark: SparkSession, source: Source, where: str, roles: Mapping[str, str]
) -> DataFrame:
    """Read a source's files into a text column for each role, plus `FILE`.

    `roles` maps each role to what the config gives for it, and `where` is the config key to name in
    errors. A row with no role at all is skipped. Refuse a row that is malformed or lacks some
    roles, and a source with no rows.
    """
    expected_columns = set().union(*map(mentioned_columns, roles.values()))
    frames = []
    for table in read_tables(spark, source, list_files(source, where), expected_columns):
        texts = []
        for name, role in roles.items():
            table, text = with_role(table, f"{where}.{name}", role, numeric=name == "value")
            texts.append((text if name == "value" else identifier(text)).alias(name))
        frames.append(table.frame.select(*texts, FILE, MALFORMED))
    rows = union(frames).dropna("all", subset=[*roles, MALFORMED]) if frames else None
    if rows is None or rows.isEmpty():
        raise DibError(f"{where}: {source.origin} has no rows")
    is_partial = F.array_size(F.array_compact(F.array(*roles))) < len(roles)
    for row in rows.where(F.col(MALFORMED).isNotNull() | is_partial).take(1):
        row_text = row[MALFORMED] or str({name: row[name] for name in roles})
        raise DibError(f"{row[FILE]} has a malformed or incomplete row: {row_text[:200]}")
    return rows.drop(MALFORMED)


def read_candidates(spark: SparkSession, source: Candidates, warehouse: str) -> DataFrame:
    """Return the distinct candidates: `item_id` and, if each user has their own, `user_id`.

    Users whom the `warehouse` has forgotten get none.
    """
    roles = {"item": source.item} | ({"user": source.user} if source.user else {})
    rows = read_roles(spark, source, "recommend.candidates", roles)
    if source.user and (forgotten := forgotten_in(warehouse)):
        rows = forgotten.without(rows, "user")
    return rows.select(*(F.col(name).alias(f"{name}_id") for name in roles)).distinct()


def read_popularity(spark: SparkSession, source: Popularity) -> DataFrame:
    """Return `item_id` and the supplied popularity as `_forecast`, scaled so that the top item has
    1.

    Refuse values that are negative, not numbers or all 0, and rows that disagree about an item.
    """
    roles = {"item": source.item, "value": source.value}
    rows = read_roles(spark, source, "recommend.popularity", roles)
    value = number(F.col("value"))
    for row in rows.where(~value.between(0, 1e300).eqNullSafe(True)).take(1):
        raise DibError(f"{row[FILE]}: {row.value!r:.80} is not clearly a number of 0 or more")
    items = rows.groupBy(F.col("item").alias("item_id")).agg(
        F.min(value).alias("least"), F.max(value).alias("most")
    )
    for row in items.where("least < most").take(1):
        raise DibError(f"{source.origin} has rows that disagree for {source.item} {row.item_id}")
    if not (largest := items.agg(F.max("most")).collect()[0][0]):
        raise DibError(f"{source.origin}: every {source.value} is 0")
    forecast = F.greatest(F.col("most") / largest, F.lit(MIN_FORECAST))
    return items.select("item_id", forecast.alias("_forecast"))
