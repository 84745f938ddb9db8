"""From a day of features in Delta to a day of scores in Delta."""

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
from pipelines.io.frames import on_days
from pipelines.io.names import EVENT_COLUMNS
from pipelines.stages.score.scoring import score
from pipelines.stages.train.vocabulary import fit_encoder


def measure(rows: int, count: int, rounds: int) -> dict[str, float]:
    with scratch_warehouse() as warehouse:
        table, fields = features(warehouse, rows, count), field_entities(count)
        folder, where = warehouse.path("model"), on_days([DAY])
        save_untrained(fit_encoder(table, rows, fields, [], SETTINGS), folder)
        encoder = spark_peers.fit(table, fields, SETTINGS)
        predict = spark_peers.scorer(spark_peers.sizes(encoder, fields, SETTINGS), SETTINGS)

        def ours() -> None:
            served = table.withColumns({"_clicks": F.lit(1), "_popularity": F.lit(1.0)})
            warehouse.replace("ours", score(served, {"model": folder}, "cpu"), where)

        def peer() -> None:
            scores = predict(F.array(*spark_peers.codes(fields))).alias("score")
            warehouse.replace(
                "peer", encoder.transform(table).select(*EVENT_COLUMNS, scores), where
            )

        return in_turn(ours, peer, rounds)
