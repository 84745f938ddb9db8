"""The users and the items of a day's lists, as they are when that day begins."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from dib_model.batch import ITEM, OTHER
from dib_serving.encoder import Encoder
from pipelines.io.frames import materialize
from pipelines.runtime.errors import DibError
from pipelines.stages.entities.key_tables import KeyTables
from pipelines.stages.features.fields import logged_columns, with_logged_text
from pipelines.stages.features.values import typed
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.recommend.candidates import read_candidates, read_popularity
from pipelines.stages.recommend.settings import Recommend
from pipelines.stages.stats.items import MIN_FORECAST
from pipelines.stages.train.row_context import as_served

MAX_ITEMS, MAX_PAIRS = 5_000_000, 10**12


@dataclass(frozen=True)
class Audience:
    # `user_id`, its fields, and as item hashes `_clicked`, `_excluded` and any `_offered`.
    users: DataFrame
    # `item_id`, its fields, `_item`, `_clicks`, `_popularity` and `_forecast`.
    items: pa.Table
    size: int  # users


def audience(
    window: DataFrame,
    item_stats: DataFrame,
    layout: KeyTables,
    entity_table: Callable[[str], DataFrame],
    day: date,
    encoder: Encoder,
    scratch: str,
) -> Audience:
    """Return the users and the items of the events in `window`, or else those of the candidates.

    Each takes the log's columns from its latest event, and its other fields from the day's
    `entity_table`s.
    """
    spark, config, settings = window.sparkSession, layout.config, layout.config.recommend
    offered = read_candidates(spark, settings.candidates) if settings.candidates else None
    logged = logged_columns(config, layout.lookups)
    events = with_logged_text(window, logged, layout.log_columns)

    def described(key: str, entity: str) -> DataFrame:
        rows = typed(latest_events(key, events, offered, day), logged, config)
        rows = layout.with_fields(rows, names := encoder.names(entity), entity_table)
        return rows.select("event_date", key, *names)

    users = materialize(described("user_id", OTHER).drop("event_date"), scratch)
    size, users = users.count(), users.join(history(window, day, settings), "user_id", "left")
    items = as_served(described("item_id", ITEM), item_stats)
    if settings.popularity:
        given = read_popularity(spark, settings.popularity)
        if items.join(given, "item_id", "left_semi").isEmpty():
            raise DibError(f"{settings.popularity.path} has no item of the catalogue")
        items = items.drop("_forecast").join(given, "item_id", "left")
    known = items.select(
        "item_id",
        F.xxhash64("item_id").alias("_item"),
        *(
            "_clicks",
            "_popularity",
            F.coalesce("_forecast", F.lit(MIN_FORECAST)).alias("_forecast"),
        ),
        *encoder.names(ITEM),
    )
    catalogue = known.limit(MAX_ITEMS + 1).toArrow().sort_by("_item")
    if len(catalogue) > MAX_ITEMS:
        raise DibError(f"the catalogue has over {MAX_ITEMS:,} items; set recommend.candidates")
    if offered and "user_id" in offered.columns:
        lists = offered.groupBy("user_id").agg(hashes(F.lit(True)).alias("_offered"))
        users = users.join(lists, "user_id", "inner")
    elif (pairs := size * len(catalogue)) > MAX_PAIRS:
        raise DibError(
            f"top-K would score {pairs:.1e} pairs, and the limit is {MAX_PAIRS:.0e}; "
            "set recommend.candidates, or turn it off with recommend.k: 0"
        )
    return Audience(users, catalogue, size)


def latest_events(key: str, window: DataFrame, offered: DataFrame | None, day: date) -> DataFrame:
    """Return each user's or item's latest event, moved to the same time of day on `day`.

    If the candidates have that key, they decide which there are. One with no event gets nulls.
    """
    latest_first = Window.partitionBy(key).orderBy(
        F.desc("event_date"), F.desc("event_time"), "event_id"
    )
    rows = window.dropna(subset=[key]).withColumn("_age", F.row_number().over(latest_first))
    rows = rows.where("_age = 1").drop("_age")
    if offered and key in offered.columns:
        wanted = offered.select(key).distinct()
        if wanted.join(rows, key, "left_semi").isEmpty():
            ours, theirs = (frame.select(key).take(1) for frame in (rows, wanted))
            raise DibError(
                f"recommend.candidates: no {key} is in the log, which has "
                f"{[row[0] for row in ours]}; the candidates have {[row[0] for row in theirs]}"
            )
        rows = wanted.join(rows, key, "left")
    moved = F.col("event_time") + F.make_interval(days=F.datediff(F.lit(day), "event_date"))
    return rows.withColumns({"event_time": moved, "event_date": F.lit(day)})


def hashes(where: Column) -> Column:
    return F.collect_set(F.when(where, F.xxhash64("item_id")))


def history(window: DataFrame, day: date, settings: Recommend) -> DataFrame:
    clicked = label_as_of(day) == 1
    excluded = {"shown": F.lit(True), "clicked": clicked, "none": F.lit(False)}[settings.exclude]
    users = window.dropna(subset=["user_id"]).groupBy("user_id")
    return users.agg(hashes(clicked).alias("_clicked"), hashes(excluded).alias("_excluded"))
