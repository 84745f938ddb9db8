"""From users' and items' features to each user's best items in Delta."""

from pyspark.sql import Window
from pyspark.sql import functions as F

from benchmarks import spark_peers
from benchmarks.timing import in_turn
from benchmarks.wide_table import (
    DAY,
    SETTINGS,
    features,
    field_entities,
    save_untrained,
    scratch_warehouse,
)
from dib_model.batch import ITEM, ITEM_ID, OTHER
from dib_model.settings import Policy
from pipelines.io.frames import on_days
from pipelines.stages.recommend.audience import Audience
from pipelines.stages.recommend.lists import top_k
from pipelines.stages.train.vocabulary import fit_encoder

K = 20


def measure(users: int, items: int, count: int, rounds: int) -> dict[str, float]:
    with scratch_warehouse() as warehouse:
        rows, fields = max(users, items, 1000), field_entities(count)
        named = dict.fromkeys(["user_id", "item_id"], F.col("event_id"))
        table = features(warehouse, rows, count).withColumns(named)
        people, things = (table.where(F.col("event_id").cast("int") < n) for n in (users, items))
        folder, where = warehouse.path("model"), on_days([DAY])
        save_untrained(own := fit_encoder(table, rows, fields, [], SETTINGS), folder)

        def ours() -> None:
            history = dict.fromkeys(["_clicked", "_excluded"], F.array().cast("array<long>"))
            known = dict.fromkeys(["_clicks", "_popularity", "_forecast"], F.lit(1.0))
            catalogue = things.select("item_id", *own.names(ITEM))
            catalogue = catalogue.withColumns(known | {"_item": F.xxhash64("item_id")})
            audience = people.select("user_id", *own.names(OTHER)).withColumns(history)
            lists = top_k(
                Audience(audience, catalogue.toArrow(), users), {folder: {"": Policy()}}, K
            )
            warehouse.replace("ours", lists.withColumn("event_date", F.lit(DAY)), where)

        of_item = [field for field, side in fields.items() if side in (ITEM_ID, ITEM)]
        of_user = [field for field in fields if field not in of_item]
        encoder = spark_peers.fit(table, fields, SETTINGS)
        sizes = spark_peers.sizes(encoder, [*of_user, *of_item], SETTINGS)
        predict, slots = spark_peers.scorer(sizes, SETTINGS), warehouse.spark.sparkContext

        def peer() -> None:
            left, right = (
                encoder.transform(side).select(key, F.array(*spark_peers.codes(own)).alias(name))
                for side, key, own, name in (
                    (people, "user_id", of_user, "user"),
                    (things, "item_id", of_item, "item"),
                )
            )
            pairs = left.repartition(slots.defaultParallelism).crossJoin(F.broadcast(right))
            scored = pairs.select(
                "user_id", "item_id", predict(F.concat("user", "item")).alias("s")
            )
            rank = F.row_number().over(Window.partitionBy("user_id").orderBy(F.desc("s")))
            lists = scored.withColumn("rank", rank).where(F.col("rank") <= K)
            warehouse.replace("peer", lists.withColumn("event_date", F.lit(DAY)), where)

        return in_turn(ours, peer, rounds)
