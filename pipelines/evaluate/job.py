"""The evaluation stage."""

from collections.abc import Mapping, Sequence
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.evaluate import row_lists
from pipelines.evaluate.bootstrap import Estimate, Estimates
from pipelines.evaluate.catalogue import judge_lists
from pipelines.evaluate.corrected import corrected_ranking, on_slates, with_seen
from pipelines.evaluate.metrics import compute
from pipelines.evaluate.off_policy import on_lists
from pipelines.evaluate.slices import Metrics
from pipelines.ingest.events import label_as_of
from pipelines.ledger import Outcome
from pipelines.recommend import job as recommend
from pipelines.stage import Job
from pipelines.stats.curves import pooled
from pipelines.tables import Warehouse, of_model, on_days

METRICS = pa.schema(
    {
        "event_date": pa.date32(),
        "model_id": pa.string(),
        "slice": pa.string(),
        "metric": pa.string(),
        **dict.fromkeys(["value", "low", "high"], pa.float64()),
        "note": pa.string(),
    }
)


def reads(config: Config) -> dict[str, tuple[int, int]]:
    own = {"score": (0, 0), "recommend": (0, 0), "stats": (0, 0)}
    own |= {"ingest": (-config.train.window_days, 0)}
    if not row_lists.applies(config):
        return own
    for_lists = recommend.reads(config)
    return own | for_lists | {"features": (0, 0), "ingest": (for_lists["ingest"][0], 0)}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    return recommend.depends_on(config, dimensions) if row_lists.applies(config) else None


def build(job: Job) -> dict[date, Outcome]:
    day, model, lists = job.day, serving_model(job.warehouse, job.day), None
    metrics = compute(job.read("predictions", "score"))[model]
    if day in job.inputs["recommend"] and job.ledger.rows_out("recommend", [day]):
        lists = job.read("recommendations", "recommend").drop("event_date")
        metrics |= judge(job, day, lists)[model]
    found = {key: Estimate(value) for key, value in metrics.items()}
    if ("all", "auc") in found:  # labels of one class have no click rate to estimate
        found |= estimates(job, lists)
    rows = [
        {"event_date": day, "model_id": model, "slice": name, "metric": metric, **value._asdict()}
        for (name, metric), value in sorted(found.items())
    ]
    job.warehouse.replace("metrics", job.warehouse.frame(rows, METRICS), of_model(day, model))
    return {day: Outcome(job.ledger.rows_out("score", [day]), len(rows), model_id=model)}


def estimates(job: Job, lists: DataFrame | None) -> Estimates:
    """Of what would have happened under the model's ranking."""
    config, found = job.config, {}
    places = job.read("position_stats", "stats").where(on_days([job.day]))
    rows = with_seen(job.read("predictions", "score"), places, config.stats)
    if config.log.position and config.log.user and pooled(places).count() > 1:
        found["all"] = corrected_ranking(rows)
        found["reordered"] = on_slates(rows, job.ledger.rows_out("score", [job.day]))
    if row_lists.applies(config):
        lists = row_lists.lists_by_row(job)
    if lists:
        found["lists"] = on_lists(rows, lists, "user_id" if config.log.user else "event_id")
    return {(name, metric): value for name, own in found.items() for metric, value in own.items()}


def judge(
    job: Job, day: date, lists: DataFrame, counts: Column | str = "true"
) -> Mapping[str, Metrics]:
    """Against those of the day's events that `counts` holds for."""
    events = job.read("events", "ingest")
    window = events.where(on_days(job.window(day)))
    window = window.withColumn("label", F.when(F.col("uniform"), 0).otherwise(label_as_of(day)))
    today = events.where(on_days([day])).where(counts)
    return judge_lists(lists, today, window, job.config.recommend.length)


def serving_model(warehouse: Warehouse, day: date) -> str:
    """The model whose scores `predictions` holds for the day."""
    found = warehouse.read("predictions").where(on_days([day])).select("model_id").take(1)
    return found[0].model_id if found else ""


def read_metrics(warehouse: Warehouse, day: date) -> Estimates:
    """Of the model that serves the day."""
    rows = warehouse.read("metrics").where(of_model(day, serving_model(warehouse, day)))
    # A table from before there were estimates lacks their columns.
    return {
        (row.slice, row.metric): Estimate(*map(row.asDict().get, Estimate._fields))
        for row in rows.collect()
    }
