"""Compute each user's best items on Spark.

Every task holds the catalogue and keeps only each user's best scores, so no table of all user-item
pairs ever exists.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_model.settings import Policy
from pipelines.io.frames import escape_glob
from pipelines.runtime import storage
from pipelines.stages.recommend.audience import Audience
from pipelines.stages.recommend.objective import Formula
from pipelines.stages.recommend.settings import Recommend

USERS_PER_TASK = 4000
# Below these sizes, scoring every pair is quick or retrieval gains little.
LEAST_PAIRS, LEAST_ITEMS = 2 * 10**8, 5000
SAMPLED_USERS = 512  # these fit the retriever and measure its recall
# Maps each model's folder to its ranking policies, keyed by the `model_id` to give their lists.
PoliciesByFolder = Mapping[str, Mapping[str, Policy]]


class Rules(NamedTuple):
    """What the business asks of the lists. By default they are ranked by the click's score."""

    scores: Sequence[str] = ("score",)  # those that the lists show
    formula: Formula | None = None  # the objective's
    caps: Sequence[int] = ()
    explore: float = 0
    seed: int = 0

    @property
    def schema(self) -> str:
        scores = "".join(f", {name} double" for name in [*self.scores, "adjusted_score"])
        exploration = ", propensity double, explored boolean, ranked_item_id string"
        exploration *= bool(self.explore)
        return f"model_id string, user_id string, rank int, item_id string{scores}{exploration}"


BY_CLICKS = Rules()


def top_k(
    audience: Audience,
    policies: PoliciesByFolder,
    k: int,
    scratch: str,
    retriever_file: str | None = None,
    rules: Rules = BY_CLICKS,
) -> DataFrame:
    """Return each user's `k` best items for every model and policy, as rows of `rules.schema`.

    The tasks write them to files under `scratch`, which takes a fraction of the time that handing
    them to Spark would. A file from `write_retriever` limits each user to the items that are
    retrieved for them.
    """
    catalogue = audience.catalogue

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pipelines.stages.recommend.ranker import load_retriever, rankers_of

        retriever = load_retriever(retriever_file) if retriever_file else None
        for users in batches:
            for folder, ranker in rankers_of(catalogue, *policies).items():
                parts = ranker.lists(users, policies[folder], k, retriever, rules)
                lists = pa.Table.from_batches(parts)
                # The name is new for each attempt, so a task that is run again adds no rows.
                storage.write_parquet(file := f"{scratch}/lists/{uuid.uuid4().hex}.parquet", lists)
                yield pa.record_batch({"file": [file]})

    # A user takes few bytes but much work, so Spark's default partitions would be too few. Also,
    # a score's last bit depends on which users are scored together, so the partitions must not
    # depend on the cluster's size. Users who are scored together should need equally many items.
    users = audience.users.repartition(1 + audience.size // USERS_PER_TASK, "user_id")
    users = users.sortWithinPartitions(F.size("_excluded"), "user_id")
    files = [escape_glob(row.file) for row in users.mapInArrow(rank, "file string").collect()]
    return users.sparkSession.read.schema(rules.schema).parquet(*files)


def is_worth_retrieving(audience: Audience, settings: Recommend) -> bool:
    """Return whether lists should be made from retrieved items, and not from all.

    The re-ranker `compensation` needs every item's score.
    """
    has_many = audience.size >= 4 * SAMPLED_USERS and audience.item_count >= LEAST_ITEMS
    is_allowed = settings.min_recall < 1 and settings.reranker != "compensation"
    return is_allowed and has_many and audience.pairs_to_rank >= LEAST_PAIRS


def write_retriever(
    audience: Audience, folder: str, settings: Recommend, rules: Rules, file: str
) -> float | None:
    """Fit a retriever to the model in `folder`, in one task, and write it to `file`.

    Return its recall, or None if it cannot reach `min_recall` and nothing was written.
    """
    catalogue = audience.catalogue

    def fit(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pipelines.stages.recommend.ranker import rankers_of

        ranker, users = rankers_of(catalogue, folder)[folder], pa.concat_batches(list(batches))
        if found := ranker.retriever(users, settings, settings.k, settings.min_recall, rules):
            storage.write(file, found[0].dumps())
            yield pa.record_batch({"recall": [found[1]]})

    sample = audience.users.orderBy(F.xxhash64("user_id"), "user_id").limit(SAMPLED_USERS)
    return next((row.recall for row in sample.mapInArrow(fit, "recall double").collect()), None)
