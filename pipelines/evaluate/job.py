"""The evaluation stage."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.evaluate import row_lists
from pipelines.evaluate.auc_gain import against_ranker
from pipelines.evaluate.bootstrap import Estimate, Estimates, with_interval
from pipelines.evaluate.catalogue import judge_lists
from pipelines.evaluate.corrected import corrected_ranking, with_seen
from pipelines.evaluate.metrics import UNBOUNDED, compute
from pipelines.evaluate.off_policy import on_lists
from pipelines.evaluate.slate_lift import Slates, slate_sample
from pipelines.evaluate.slices import KINDS, Metrics, main_contexts, other_slices, with_kinds
from pipelines.ingest.events import label_as_of
from pipelines.ledger import Outcome
from pipelines.names import RANKER_SCORE, SHUFFLED, optional
from pipelines.recommend import job as recommend
from pipelines.stage import Job
from pipelines.stats import positions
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
    items = job.read("item_stats", "stats").where(on_days([day]))
    rows = with_kinds(job.read("predictions", "score"), items, job.config)
    contexts = main_contexts(rows)
    metrics = compute(rows, *other_slices(rows, contexts))[model]
    if day in job.inputs["recommend"] and job.ledger.rows_out("recommend", [day]):
        lists = job.read("recommendations", "recommend").drop("event_date")
        metrics |= judge(job, day, lists)[model]
    found = {
        (name, metric): with_interval(value, most=math.inf if metric in UNBOUNDED else 1.0)
        for (name, metric), value in metrics.items()
    }
    if ("all", "auc") in found:  # labels of one class have no click rate to estimate
        found |= estimates(job, rows, contexts, lists)
    records = [
        {"event_date": day, "model_id": model, "slice": name, "metric": metric, **value._asdict()}
        for (name, metric), value in sorted(found.items())
    ]
    job.warehouse.replace("metrics", job.warehouse.frame(records, METRICS), of_model(day, model))
    return {day: Outcome(job.ledger.rows_out("score", [day]), len(records), model_id=model)}


def estimates(
    job: Job, rows: DataFrame, contexts: Collection[str], lists: DataFrame | None
) -> Estimates:
    """Estimate what would have happened under the model's ranking, beside the present ranker's."""
    config, found, crowding = job.config, {}, None
    places = curves_of(job.warehouse, job.day)
    if RANKER_SCORE in rows.columns:
        found["uniform"] = against_ranker(rows.where("uniform"))
        found["shuffled"] = against_ranker(rows.where(optional(rows, SHUFFLED)))
    seen = with_seen(rows, places, config.stats)
    curves = places.toArrow().to_pandas()
    if curves.position.nunique() > 1:
        if config.log.user:
            found["all"] = corrected_ranking(seen)
        count = job.ledger.rows_out("score", [job.day])
        slates = Slates(slate_sample(rows, count, *KINDS), curves, config.stats)
        found |= slates.estimates_by_slice(contexts)
        crowding = slates.crowding()
    if row_lists.applies(config):
        lists = row_lists.lists_by_row(job)
    if lists:
        key = "user_id" if config.log.user else "event_id"
        found["lists"] = on_lists(seen, lists, key, crowding)
    return {(name, metric): value for name, own in found.items() for metric, value in own.items()}


def curves_of(warehouse: Warehouse, day: date) -> DataFrame:
    """The day's `position_stats`, with nulls for any columns that the table lacks."""
    stored = warehouse.read("position_stats").where(on_days([day]))
    return stored.unionByName(warehouse.frame([], positions.SCHEMA), allowMissingColumns=True)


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
