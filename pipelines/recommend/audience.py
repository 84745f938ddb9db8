"""The users and the items of a day's lists, as they are when that day begins."""

from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from dib_model.batch import ITEM, OTHER
from dib_serving.encoder import Encoder
from pipelines.config.schema import Recommend
from pipelines.errors import DibError
from pipelines.features.job import featured
from pipelines.ingest.events import label_as_of
from pipelines.recommend.candidates import read_candidates, read_popularity
from pipelines.scratch import staged
from pipelines.stage import Job
from pipelines.stats.items import MIN_FORECAST
from pipelines.tables import on_days
from pipelines.train.context import as_served

MAX_ITEMS, MAX_PAIRS = 5_000_000, 10**12


@dataclass(frozen=True)
class Audience:
    # `user_id`, its fields, and as item hashes `_clicked`, `_excluded` and any `_offered`.
    users: DataFrame
    # `item_id`, its fields, `_item`, `_clicks`, `_popularity` and `_forecast`.
    items: pa.Table
    size: int  # users


def audience(job: Job, day: date, encoder: Encoder) -> Audience:
    spark, settings = job.warehouse.spark, job.config.recommend
    events = job.read("events", "ingest").where(F.col("event_date") < day)
    window = events.where(on_days(job.window(day)))
    offered = read_candidates(spark, settings.candidates) if settings.candidates else None
    probes = [probes_for(key, window, offered, day) for key in ("user_id", "item_id")]
    # Both sides come from one computation of the features.
    made_up = staged(probes[0].unionByName(probes[1]), job.scratch)
    rows = staged(featured(job, events, made_up, [day], encoder.one_sided_fields), job.scratch)

    users = rows.where("event_id = 'user_id'").select("user_id", *encoder.names(OTHER))
    users = users.join(history(window, day, settings), "user_id", "left")
    items = as_served(rows.where("event_id = 'item_id'"), job.read("item_stats", "stats"))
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
    size = rows.where("event_id = 'user_id'").count()
    if offered and "user_id" in offered.columns:
        lists = offered.groupBy("user_id").agg(hashes(F.lit(True)).alias("_offered"))
        users = users.join(lists, "user_id", "inner")
    elif (pairs := size * len(catalogue)) > MAX_PAIRS:
        raise DibError(
            f"top-K would score {pairs:.1e} pairs, and the limit is {MAX_PAIRS:.0e}; "
            "set recommend.candidates, or turn it off with recommend.k: 0"
        )
    return Audience(users, catalogue, size)


def probes_for(key: str, window: DataFrame, offered: DataFrame | None, day: date) -> DataFrame:
    """An event on `day` for each value of `key`, with the columns of its latest, if it has one.

    They pass for uniform rows, which no counter counts.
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
    days = F.datediff(F.lit(day), "event_date")
    return rows.withColumns(
        {
            "event_time": F.col("event_time") + F.make_interval(days=days),
            "event_date": F.lit(day),
            "event_id": F.lit(key),
            "label": F.lit(0),
            "uniform": F.lit(True),
        }
    )


def hashes(where: Column) -> Column:
    return F.collect_set(F.when(where, F.xxhash64("item_id")))


def history(window: DataFrame, day: date, settings: Recommend) -> DataFrame:
    clicked = label_as_of(day) == 1
    excluded = {"shown": F.lit(True), "clicked": clicked, "none": F.lit(False)}[settings.exclude]
    users = window.dropna(subset=["user_id"]).groupBy("user_id")
    return users.agg(hashes(clicked).alias("_clicked"), hashes(excluded).alias("_excluded"))
