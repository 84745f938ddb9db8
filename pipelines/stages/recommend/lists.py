"""Compute each user's best items on Spark.

Every task holds the catalogue and keeps only each user's best scores, so no table of all user-item
pairs ever exists.
"""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
from pyspark.sql import DataFrame

from dib_model.settings import Policy
from pipelines.stages.recommend.audience import Audience

SCHEMA = (
    "model_id string, user_id string, rank int, item_id string, score double, adjusted_score double"
)
USERS_PER_TASK = 4000
# Maps each model's folder to its ranking policies, keyed by the `model_id` to give their lists.
PoliciesByFolder = Mapping[str, Mapping[str, Policy]]


def top_k(audience: Audience, policies: PoliciesByFolder, k: int) -> DataFrame:
    """Return each user's `k` best items for every model and policy, as rows of `SCHEMA`."""
    context = audience.users.sparkSession.sparkContext
    catalogue = context.broadcast(audience.items)

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pipelines.stages.recommend.ranker import Ranker

        rankers = {folder: Ranker(folder, catalogue.value) for folder in policies}
        for users in batches:
            for folder, ranker in rankers.items():
                yield from ranker.lists(users, policies[folder], k)

    # A user takes few bytes but much work, so Spark's default partitions would be too few. Also,
    # a score's last bit depends on which users are scored together, so the partitions must not
    # depend on the cluster's size.
    users = audience.users.repartition(1 + audience.size // USERS_PER_TASK, "user_id")
    return users.sortWithinPartitions("user_id").mapInArrow(rank, SCHEMA)
