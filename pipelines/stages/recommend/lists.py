"""Each user's best items. Every task holds the catalogue, and keeps only the best of each user's
scores, so no table of pairs ever exists."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame

from dib_model.settings import Policy
from pipelines.stages.recommend.audience import Audience

SCHEMA = (
    "model_id string, user_id string, rank int, item_id string, score double, adjusted_score double"
)
USERS_PER_TASK = 4000
# For each model's folder, the `model_id` to give the lists of each policy.
Wanted = Mapping[str, Mapping[str, Policy]]


def top_k(audience: Audience, wanted: Wanted, k: int) -> DataFrame:
    context = audience.users.sparkSession.sparkContext
    catalogue = context.broadcast(audience.items)

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pipelines.stages.recommend.ranker import Ranker

        rankers = {folder: Ranker(folder, catalogue.value) for folder in wanted}
        for users in batches:
            for folder, ranker in rankers.items():
                yield from ranker.lists(users, wanted[folder], k)

    # Users are few bytes and much work, so Spark's own partitions would be too few. And a score's
    # last bit depends on the users scored with it, so the cluster's size must not decide those.
    users = audience.users.repartition(1 + audience.size // USERS_PER_TASK, "user_id")
    return users.sortWithinPartitions("user_id").mapInArrow(rank, SCHEMA)
