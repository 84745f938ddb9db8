"""The evaluation stage."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.serving import ModelKey, model_of
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import of_model, on_days, small_frame
from pipelines.io.names import RANKER_SCORE, SHUFFLED, optional
from pipelines.stages.evaluate import row_lists
from pipelines.stages.evaluate.auc_gain import against_ranker
from pipelines.stages.evaluate.bootstrap import Estimate, Estimates, with_interval
from pipelines.stages.evaluate.catalogue import judge_lists
from pipelines.stages.evaluate.corrected import corrected_ranking, with_seen
from pipelines.stages.evaluate.metrics import UNBOUNDED, compute
from pipelines.stages.evaluate.off_policy import on_lists
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.stages.evaluate.slices import KINDS, Metrics, main_contexts, other_slices, with_kinds
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.recommend import stage as recommend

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
    for_row_lists = ["features", "entities", "train"] * row_lists.applies(config)
    of_the_day = dict.fromkeys(["score", "recommend", "stats", *for_row_lists], (0, 0))
    return {"ingest": (-config.train.window_days, 0), **of_the_day}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    return recommend.depends_on(config, dimensions) if row_lists.applies(config) else None


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    day, lists = inputs.day, None
    scored = inputs.records["score"][day]
    model = model_of(scored).model_id
    rows = with_kinds(inputs.table("predictions"), inputs.table("item_stats"), config)
    contexts = main_contexts(rows)
    metrics = compute(rows, *other_slices(rows, contexts))[model]
    if total_rows(inputs.records["recommend"]):
        lists = inputs.table("recommendations").drop("event_date")
        metrics |= judge(inputs.table("events"), day, lists, config)[model]
    found = {
        (name, metric): with_interval(value, most=math.inf if metric in UNBOUNDED else 1.0)
        for (name, metric), value in metrics.items()
    }
    if ("all", "auc") in found:  # labels of one class have no click rate to estimate
        if row_lists.applies(config):
            lists = row_lists.lists_by_row(config, inputs, workspace)
        places = inputs.table("position_stats")
        found |= estimates(rows, scored.rows, places, contexts, lists, config)
    records = [
        {"event_date": day, "model_id": model, "slice": name, "metric": metric, **value._asdict()}
        for (name, metric), value in sorted(found.items())
    ]
    return Output(
        {"metrics": small_frame(workspace.spark, records, METRICS)},
        {day: {"rows_in": scored.rows, "rows_out": len(records), "model_id": model}},
        replaces=of_model(day, model),
    )


def estimates(
    rows: DataFrame,
    count: int,
    places: DataFrame,
    contexts: Collection[str],
    lists: DataFrame | None,
    config: Config,
) -> Estimates:
    """Estimate what would have happened under the model's ranking, beside the present ranker's.

    `rows` are the day's `count` predictions, and `places` its `position_stats`.
    """
    found, crowding = {}, None
    if RANKER_SCORE in rows.columns:
        found["uniform"] = against_ranker(rows.where("uniform"))
        found["shuffled"] = against_ranker(rows.where(optional(rows, SHUFFLED)))
    seen = with_seen(rows, places, config.stats)
    curves = places.toArrow().to_pandas()
    if curves.position.nunique() > 1:
        if config.log.user:
            found["all"] = corrected_ranking(seen)
        slates = Slates(slate_sample(rows, count, *KINDS), curves, config.stats)
        found |= slates.estimates_by_slice(contexts)
        crowding = slates.crowding()
    if lists:
        key = "user_id" if config.log.user else "event_id"
        found["lists"] = on_lists(seen, lists, key, crowding)
    return {(name, metric): value for name, own in found.items() for metric, value in own.items()}


def judge(
    events: DataFrame, day: date, lists: DataFrame, config: Config, counts: Column | str = "true"
) -> Mapping[str, Metrics]:
    """Judge the lists against those of the day's events for which `counts` holds."""
    window = events.where(on_days(config.train.window(day)))
    window = window.withColumn("label", F.when(F.col("uniform"), 0).otherwise(label_as_of(day)))
    today = events.where(on_days([day])).where(counts)
    return judge_lists(lists, today, window, config.recommend.k)


def read_metrics(metrics: DataFrame, day: date, model: ModelKey) -> Estimates:
    """Collect one day and model of the table `metrics`."""
    rows = metrics.where(of_model(day, model.model_id)).select("slice", "metric", *Estimate._fields)
    return {(name, metric): Estimate(*values) for name, metric, *values in rows.collect()}


STAGE = Stage(
    "evaluate",
    version=2,
    writes=("metrics",),
    reads=reads,
    build=build,
    depends_on=depends_on,
    follows_events=True,
    uses_model=True,
)
