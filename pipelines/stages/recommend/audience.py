"""Find the users and the items of a day's lists, as they are when that day begins."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from dib_model.batch import ITEM, OTHER, PAIR
from dib_serving.encoder import Encoder
from pipelines.io.frames import materialize
from pipelines.runtime.errors import DibError
from pipelines.stages.entities.key_tables import KeyTables, table_name
from pipelines.stages.features.fields import logged_columns, with_logged_text
from pipelines.stages.features.values import typed
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.recommend.candidates import read_candidates, read_popularity
from pipelines.stages.recommend.item_rules import IS_LISTED, context_of, rule_values, rules_of
from pipelines.stages.recommend.settings import Recommend
from pipelines.stages.stats.items import MIN_FORECAST
from pipelines.stages.train.row_context import with_served_stats

MAX_ITEMS = 5_000_000


@dataclass(frozen=True)
class Audience:
    """The users who get a list, and the catalogue of items to choose from."""

    # Has `user_id`, the user's fields, and lists of item hashes: `_clicked`, `_excluded` and, if
    # each user has their own candidates, `_offered`.
    users: DataFrame
    # Has `item_id`, its hash `_item`, the item's fields, `_clicks`, `_popularity`, `_forecast`,
    # and the columns from `rule_values`.
    items: DataFrame  # it is materialized, since each task reads its files
    size: int  # the number of users
    item_count: int
    anonymous: DataFrame  # one row like those of `users`, for someone of whom nothing is known

    @property
    def catalogue(self) -> tuple[str, ...]:
        """The files that hold `items`."""
        return tuple(self.items.inputFiles())

    @property
    def pairs_to_rank(self) -> int:
        """The number of users times items, or 0 if each user has their own candidates."""
        return 0 if "_offered" in self.users.columns else self.size * self.item_count


def audience(
    window: DataFrame,
    item_stats: DataFrame,
    layout: KeyTables,
    entity_table: Callable[[str], DataFrame],
    day: date,
    encoder: Encoder,
    scratch: str,
) -> Audience:
    """Return the users and the items of `window` and the dimensions, or else of the candidates.

    Each takes the log's columns from its latest event, and its other fields from the day's entity
    tables, which `entity_table` opens by name. Refuse more than `MAX_ITEMS` items.
    """
    spark, config, settings = window.sparkSession, layout.config, layout.config.recommend
    candidates = (
        read_candidates(spark, settings.candidates, config.warehouse)
        if settings.candidates
        else None
    )
    logged = logged_columns(config, layout.lookups)
    context = {name: F.lit(value) for name, value in context_of(config).items()}
    for name in sorted(context.keys() & encoder.names(ITEM, PAIR)):
        raise DibError(f"recommend.context: {name} describes the item, or the item and the user")

    def latest(key: str, events: DataFrame) -> DataFrame:
        if candidates and key in candidates.columns:
            return latest_events(key, events, day, candidates.select(key).distinct())
        own = (each for each in layout.lookups if layout.unaliased(each.log_key) == (key,))
        names = [name for lookup in own for name in lookup.columns if name in layout.looked_up]
        if not (names and f"{key.removesuffix('_id')}s" in settings.new):
            return latest_events(key, events, day)
        # The table also has keys that were only logged, or whose rows hold from a later day.
        newcomers = entity_table(table_name((key,))).dropna("all", subset=names).select(key)
        return latest_events(key, events, day, newcomers=newcomers)

    def with_fields(rows: DataFrame, key: str, entity: str) -> DataFrame:
        """Turn rows of `events` into `key` and the model's fields of that entity."""
        given = context if entity == OTHER else {}
        rows = with_logged_text(rows, logged, layout.log_columns).withColumns(given)
        rows = typed(rows, {*logged, *given}, config)
        rows = layout.with_fields(rows, names := encoder.names(entity), entity_table)
        return rows.select("event_date", key, *names)

    nulls = {field.name: F.lit(None).cast(field.dataType) for field in window.schema}
    nobody = spark.range(0, 1, 1, 1).withColumns(nulls | {"event_date": F.lit(day)})
    anonymous = with_no_history(with_fields(nobody, "user_id", OTHER))
    users = with_fields(latest("user_id", window), "user_id", OTHER).drop("event_date")
    users = users.join(user_history(window, day, settings), "user_id", "left")
    if candidates and "user_id" in candidates.columns:
        lists = candidates.groupBy("user_id").agg(item_hashes(F.lit(True)).alias("_offered"))
        users = users.join(lists, "user_id", "inner")
    users = materialize(users, scratch)
    item_events, rule_columns = latest("item_id", window), list(rules_of(config))
    item_events = materialize(item_events, scratch) if rule_columns else item_events
    items = with_served_stats(with_fields(item_events, "item_id", ITEM), item_stats)
    if rule_columns:
        values = rule_values(item_events, config, layout.log_columns, scratch)
        items = items.join(values, "item_id", "inner")
        items = items.where(F.col(IS_LISTED) > 0) if settings.where else items
    if settings.popularity:
        supplied_popularity = read_popularity(spark, settings.popularity)
        if items.join(supplied_popularity, "item_id", "left_semi").isEmpty():
            raise DibError(f"{settings.popularity.origin} has no item of the catalogue")
        items = items.drop("_forecast").join(supplied_popularity, "item_id", "left")
    item_rows = items.select(
        "item_id",
        F.xxhash64("item_id").alias("_item"),
        *(
            "_clicks",
            "_popularity",
            F.coalesce("_forecast", F.lit(MIN_FORECAST)).alias("_forecast"),
        ),
        *encoder.names(ITEM),
        *rule_columns,
    )
    item_rows = materialize(item_rows, scratch)
    if (item_count := item_rows.count()) > MAX_ITEMS:
        raise DibError(f"the catalogue has over {MAX_ITEMS:,} items; set recommend.candidates")
    if settings.where and not item_count:
        raise DibError(f"recommend.where: no item meets {settings.where!r:.200}")
    return Audience(users, item_rows, users.count(), item_count, anonymous)


def latest_events(
    key: str,
    window: DataFrame,
    day: date,
    candidates: DataFrame | None = None,
    newcomers: DataFrame | None = None,
) -> DataFrame:
    """Return each user's or item's latest event, moved to the same time of day on `day`.

    If there are `candidates`, only those are returned, and `newcomers` are returned besides. One
    with no event gets nulls. Refuse candidates of which none is in the log.
    """
    latest_first = Window.partitionBy(key).orderBy(
        F.desc("event_date"), F.desc("event_time"), "event_id"
    )
    rows = window.dropna(subset=[key]).withColumn("_age", F.row_number().over(latest_first))
    rows = rows.where("_age = 1").drop("_age")
    if newcomers:
        rows = newcomers.join(rows, key, "full")
    if candidates:
        if candidates.join(rows, key, "left_semi").isEmpty():
            log_example, candidate_example = (
                frame.select(key).take(1) for frame in (rows, candidates)
            )
            raise DibError(
                f"recommend.candidates: no {key} is in the log, which has "
                f"{[row[0] for row in log_example]}; "
                f"the candidates have {[row[0] for row in candidate_example]}"
            )
        rows = candidates.join(rows, key, "left")
    moved_time = F.col("event_time") + F.make_interval(days=F.datediff(F.lit(day), "event_date"))
    return rows.withColumns({"event_time": moved_time, "event_date": F.lit(day)})


def with_no_history(users: DataFrame) -> DataFrame:
    return users.withColumns(
        dict.fromkeys(["_clicked", "_excluded"], F.array().cast("array<long>"))
    )


def item_hashes(condition: Column) -> Column:
    """Return an aggregate of the distinct item hashes of the rows that meet `condition`."""
    return F.collect_set(F.when(condition, F.xxhash64("item_id")))


def is_excluded(day: date, settings: Recommend) -> Column:
    """Return whether an event of the window keeps its item out of its user's list for `day`."""
    clicked = label_as_of(day) == 1
    return {"shown": F.lit(True), "clicked": clicked, "none": F.lit(False)}[settings.exclude]


def user_history(window: DataFrame, day: date, settings: Recommend) -> DataFrame:
    """Return the hashes of the items that a user `_clicked` in `window`, and of those `_excluded`
    from their list. A user who has neither has no row."""
    clicked, excluded = label_as_of(day) == 1, is_excluded(day, settings)
    users = window.dropna(subset=["user_id"]).where(clicked | excluded).groupBy("user_id")
    return users.agg(
        item_hashes(clicked).alias("_clicked"), item_hashes(excluded).alias("_excluded")
    )
