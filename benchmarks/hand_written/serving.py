"""The hand-written pipeline's predictions, lists and metrics."""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyspark.ml import PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import functions as F
from torch import Tensor

from benchmarks.hand_written.encoding import as_matrix, with_ids
from benchmarks.hand_written.job import WINDOW, Job
from dib_model.batch import ITEM

K, RETRIEVED, USERS_AT_ONCE = 20, 100, 16


class Scorer:
    def __init__(self, file: str) -> None:
        torch.set_num_threads(1)
        layout, self.table, self.dense = torch.load(file, weights_only=False)
        self.field = torch.repeat_interleave(torch.tensor(layout.widths))  # of each slot
        self.first_rows = torch.tensor(layout.offsets)[self.field] - layout.offsets[0]
        self.is_item = torch.tensor([entity == ITEM for entity in layout.entities])[:, None]

    def embedded(self, ids: pa.ListArray) -> Tensor:
        """Return each field's z as [rows, fields, dim], with zeros in place of r."""
        slots = self.table[torch.from_numpy(as_matrix(ids)) + self.first_rows]
        fields = slots.new_zeros(len(slots), len(self.is_item), slots.shape[2])
        return fields.index_add_(1, self.field, slots) * self.dense.z_mask.view(fields.shape[1:])

    @torch.inference_mode()
    def scores(self, fields: Tensor) -> Tensor:
        logits = self.dense.logit(fields.flatten(-2).flatten(0, -2))
        return logits.sigmoid().view(fields.shape[:-2])


@cache
def scorer_of(file: str) -> Scorer:
    return Scorer(file)


def score(job: Job) -> None:
    file, encoder = job.path("model.pt"), PipelineModel.load(job.path("encoder"))

    def predict(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        scorer = scorer_of(file)
        for rows in batches:
            scores = scorer.scores(scorer.embedded(rows["ids"])).double().numpy()
            yield rows.drop_columns("ids").append_column("score", pa.array(scores))

    rows = with_ids(job, encoder, job.read("features").withColumn("slot", F.lit(1)))
    schema = "event_date date, user_id long, item_id long, click int, score double"
    rows = rows.select("event_date", "user_id", "item_id", "click", "ids")
    job.write("predictions", rows.mapInArrow(predict, schema))


def recommend(job: Job) -> None:
    """Retrieve by the inner product of pooled embeddings, and rank with the whole model."""
    file, encoder = job.path("model.pt"), PipelineModel.load(job.path("encoder"))
    items = with_ids(job, encoder, job.read("item_features")).select("item_id", "ids").toArrow()
    catalogue = job.spark.sparkContext.broadcast(items.combine_chunks().to_batches()[0])

    def rank(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import faiss

        faiss.omp_set_num_threads(1)
        scorer, names = scorer_of(file), torch.tensor(np.asarray(catalogue.value["item_id"]))
        items = scorer.embedded(catalogue.value["ids"]) * scorer.is_item
        index = faiss.IndexFlatIP(items.shape[2])
        index.add(items.sum(1).numpy())
        for rows in batches:
            users = scorer.embedded(rows["ids"]) * ~scorer.is_item
            found = torch.from_numpy(index.search(users.sum(1).numpy(), RETRIEVED)[1])
            groups = zip(users.split(USERS_AT_ONCE), found.split(USERS_AT_ONCE), strict=True)
            scores = torch.cat([scorer.scores(items[own].add_(u[:, None])) for u, own in groups])
            clicks = pc.list_parent_indices(rows["clicked"]), pc.list_flatten(rows["clicked"])
            user, item = (torch.tensor(np.asarray(values)) for values in clicks)
            pairs = torch.arange(len(users))[:, None] << 32 | names[found]
            best = scores.masked_fill(torch.isin(pairs, user << 32 | item), -1).topk(K)
            yield pa.record_batch(
                {
                    "user_id": np.asarray(rows["user_id"]).repeat(K),
                    "rank": np.tile(np.arange(1, K + 1), len(users)),
                    "item_id": names[found.gather(1, best.indices)].flatten().numpy(),
                    "score": best.values.flatten().numpy(),
                }
            )

    window = job.read("events", -WINDOW, -1)
    context = [name for name in window.columns if name.startswith(("context", "hour"))]
    latest = window.groupBy("user_id").agg(*(F.max_by(n, "time_ms").alias(n) for n in context))
    clicked = window.where("click = 1").groupBy("user_id")
    users = latest.join(job.read("user_features"), "user_id", "left").join(
        clicked.agg(F.collect_set("item_id").alias("clicked")), "user_id", "left"
    )
    users = with_ids(job, encoder, users.withColumn("slot", F.lit(1))).repartition(8)
    schema = "user_id long, rank long, item_id long, score float"
    lists = users.select("user_id", "ids", "clicked").mapInArrow(rank, schema)
    job.write("recommendations", lists.withColumn("event_date", F.lit(job.day)))


def evaluate(job: Job) -> None:
    rows, lists = job.read("predictions"), job.read("recommendations")
    evaluator = BinaryClassificationEvaluator(rawPredictionCol="score", labelCol="click")
    chance = F.when(F.col("click") == 1, F.col("score")).otherwise(1 - F.col("score"))
    clicks = rows.where("click = 1").select("user_id", "item_id").distinct()
    hits = lists.join(F.broadcast(clicks), ["user_id", "item_id"], "left_semi")
    metrics = {
        "auc": evaluator.evaluate(rows),
        "logloss": rows.agg(F.avg(-F.log(chance))).collect()[0][0],
        "recall": hits.count() / clicks.count(),
        "items_listed": float(lists.select("item_id").distinct().count()),
    }
    print(metrics)
    values = [(job.day, name, value) for name, value in metrics.items()]
    schema = "event_date date, metric string, value double"
    job.write("metrics", job.spark.createDataFrame(values, schema).coalesce(1))
