"""From a table of features to encoded, shuffled shards."""

import uuid

from pyspark.sql import functions as F

from benchmarks import spark_peers
from benchmarks.timing import in_turn
from benchmarks.wide_table import SETTINGS, features, field_entities, scratch_warehouse
from dib_model.batch import COLUMNS
from pipelines.io.names import EVENT_COLUMNS
from pipelines.stages.train.shards import encoded, write_shards
from pipelines.stages.train.store import save_part
from pipelines.stages.train.vocabulary import fit_encoder


def measure(rows: int, count: int, rounds: int) -> dict[str, float]:
    with scratch_warehouse() as warehouse:
        table, fields = features(warehouse, rows, count), field_entities(count)
        key = F.xxhash64("event_id")

        def ours() -> None:
            folder = warehouse.path(uuid.uuid4().hex)
            encoder = fit_encoder(table, rows, fields, [], SETTINGS)
            save_part(folder, "encoder", *encoder.dumps())
            context = {f"_{name}": F.lit(1) for name in COLUMNS}
            context |= {"_label": F.col("label"), "_key": key, "_split": F.lit("all")}
            ids = encoded(table, EVENT_COLUMNS, folder)
            write_shards(ids.withColumns(context), {"all": rows}, folder, ranks=2)

        def peer() -> None:
            coded = spark_peers.fit(table, fields, SETTINGS).transform(table)
            shards = coded.select(key.alias("key"), "label", *spark_peers.codes(fields))
            shuffled = shards.repartition("key").sortWithinPartitions("key")
            shuffled.write.parquet(warehouse.path(uuid.uuid4().hex))

        return in_turn(ours, peer, rounds)
