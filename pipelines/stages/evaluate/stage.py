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
from pipelines.io.frames import materialize, of_model, on_days, small_frame, union
from pipelines.io.names import RANKER_SCORE, SHUFFLED, optional
from pipelines.stages.evaluate import row_lists
from pipelines.stages.evaluate.auc_gain import against_ranker
from pipelines.stages.evaluate.bootstrap import Estimate, Estimates, with_interval
from pipelines.stages.evaluate.catalogue import judge_lists
from pipelines.stages.evaluate.corrected import corrected_ranking, with_seen
from pipelines.stages.evaluate.metrics import UNBOUNDED, compute
from pipelines.stages.evaluate.most_popular import over_most_popular, popular_ranks
from pipelines.stages.evaluate.off_policy import estimate_list_lift
from pipelines.stages.evaluate.outcomes import as_clicks, outcome_metrics
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.stages.evaluate.slices import KINDS, Metrics, main_contexts, other_slices, with_kinds
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.outcomes.labels import labels_of
from pipelines.stages.outcomes.settings import heads_of
from pipelines.stages.recommend import stage as recommend
from pipelines.stages.recommend.audience import is_excluded
from pipelines.stages.recommend.stage import FALLBACK, MOST_POPULAR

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
    """Return the stages that a day's evaluation reads, with the first and last day's offset."""
    for_row_lists = ["features", "entities", "train"] * row_lists.applies(config)
    of_the_day = dict.fromkeys(["score", "recommend", "stats", *for_row_lists], (0, 0))
    of_the_window = ["ingest", *["outcomes"] * bool(config.outcomes)]
    return dict.fromkeys(of_the_window, (-config.train.window_days, 0)) | of_the_day


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    """Return what the lists depend on if this stage makes them itself, for a log without users."""
    return recommend.depends_on(config, dimensions) if row_lists.applies(config) else None


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Compute the day's rows of `metrics`, for the model that scored the day."""
    day, lists, gains = inputs.day, None, {}
    scored = inputs.records["score"][day]
    model = model_of(scored).model_id
    rows = with_kinds(inputs.table("predictions"), inputs.table("item_stats"), config)
    contexts = main_contexts(rows)
    metrics = compute(rows, *other_slices(rows, contexts))[model]
    if total_rows(inputs.records["recommend"]):
        lists = inputs.table("recommendations").drop("event_date")
        has_popular = FALLBACK in inputs.records["recommend"][day].details["tables"]
        popular = inputs.table(FALLBACK) if has_popular else None
        events = inputs.table("events")
        judged = judge(events, day, lists, config, workspace.scratch, fallback=popular)
        metrics |= judged[model]
        gains = dict(over_most_popular(judged[model], judged[MOST_POPULAR], config.recommend.k))
    results = gains | {
        (name, metric): with_interval(value, most=math.inf if metric in UNBOUNDED else 1.0)
        for (name, metric), value in metrics.items()
    }
    if ("all", "auc") in results:  # labels of one class have no click rate to estimate
        if row_lists.applies(config):
            lists = row_lists.lists_by_row(config, inputs, workspace)
        position_stats = inputs.table("position_stats")
        results |= estimates(
            rows, scored.rows, position_stats, contexts, lists, config, workspace.scratch
        )
    if config.outcomes:
        results |= judge_outcomes(config, inputs, workspace, lists)
    records = [
        {"event_date": day, "model_id": model, "slice": name, "metric": metric, **value._asdict()}
        for (name, metric), value in sorted(results.items())
    ]
    return Output(
        {"metrics": small_frame(workspace.spark, records, METRICS)},
        {day: {"rows_in": scored.rows, "rows_out": len(records), "model_id": model}},
        replaces=of_model(day, model),
    )


def judge_outcomes(
    config: Config, inputs: Inputs, workspace: Workspace, lists: DataFrame | None
) -> Estimates:
    """Return the metrics of the outcomes that were scored, and the lists' lifts in them."""
    predictions, ingested = inputs.table("predictions"), inputs.records["ingest"]
    heads = heads_of(config.outcomes)
    scored = {h.name: n for n, h in enumerate(heads) if f"score_{h.name}" in predictions.columns}
    if not scored:
        return {}
    rows_by_day = {day: record.rows for day, record in ingested.items()}
    labels = labels_of(inputs.table("outcomes"), rows_by_day, config, workspace.scratch)
    rows = with_seen(labels.added_to(predictions), inputs.table("position_stats"), config.stats)
    rows = materialize(rows, workspace.scratch)
    by_outcome = {name: as_clicks(rows, name, number) for name, number in scored.items()}
    results = outcome_metrics(union(list(by_outcome.values())), heads)
    for name, outcome_rows in by_outcome.items():
        if lists and f"score_{name}" in lists.columns:
            key = "user_id" if config.log.user else "event_id"
            scores = lists.withColumn("score", F.col(f"score_{name}"))
            lifts = estimate_list_lift(outcome_rows, scores, key, workspace.scratch)
            results |= {("lists", f"{name}_lift"): lifts["lift"]} if lifts else {}
    return results


def estimates(
    rows: DataFrame,
    row_count: int,
    position_stats: DataFrame,
    contexts: Collection[str],
    lists: DataFrame | None,
    config: Config,
    scratch: str,
) -> Estimates:
    """Estimate what would have happened under the model's ranking, beside the present ranker's.

    `rows` are the day's predictions. Each estimate is made only if the log has what it needs: the
    ranker's score for the gain in AUC, and several positions for the corrected metrics and the lift
    from reordering. The lift of the lists needs `lists`.
    """
    by_slice, crowding = {}, None
    if RANKER_SCORE in rows.columns:
        by_slice["uniform"] = against_ranker(rows.where("uniform"))
        by_slice["shuffled"] = against_ranker(rows.where(optional(rows, SHUFFLED)))
    rows_with_seen = with_seen(rows, position_stats, config.stats)
    curves = position_stats.toArrow().to_pandas()
    if curves.position.nunique() > 1:
        if config.log.user:
            by_slice["all"] = corrected_ranking(rows_with_seen)
        slates = Slates(slate_sample(rows, row_count, *KINDS), curves, config.stats)
        by_slice |= slates.estimates_by_slice(contexts)
        crowding = slates.crowding()
    if lists:
        key = "user_id" if config.log.user else "event_id"
        by_slice["lists"] = estimate_list_lift(rows_with_seen, lists, key, scratch, crowding)
    return {
        (name, metric): value
        for name, results in by_slice.items()
        for metric, value in results.items()
    }


def judge(
    events: DataFrame,
    day: date,
    lists: DataFrame,
    config: Config,
    scratch: str,
    counts: Column | str = "true",
    fallback: DataFrame | None = None,
) -> Mapping[str, Metrics]:
    """Return each model's metrics of its lists, against the day's events where `counts` is true.

    Users' activity and items' popularity come from the training window. Popularity leaves out
    clicks on uniform rows, and clicks that were not yet known on `day`. With the day's `fallback`
    lists, the most popular items are judged too, as the model `MOST_POPULAR`.
    """
    window = events.where(on_days(config.train.window(day)))
    excluded = window.where(is_excluded(day, config.recommend)).select("user_id", "item_id")

    def most_popular(clicks: DataFrame) -> DataFrame:
        assert fallback
        popular = fallback.where(F.col("policy") == MOST_POPULAR)
        return popular_ranks(clicks, popular, excluded).withColumn("model_id", F.lit(MOST_POPULAR))

    window = window.withColumn("label", F.when(F.col("uniform"), 0).otherwise(label_as_of(day)))
    today, rival = events.where(on_days([day])).where(counts), most_popular if fallback else None
    return judge_lists(lists, today, window, config.recommend.k, scratch, rival)


def read_metrics(metrics: DataFrame, day: date, model: ModelKey) -> Estimates:
    """Collect one day's and one model's rows of the table `metrics`, by slice and metric name."""
    rows = metrics.where(of_model(day, model.model_id)).select("slice", "metric", *Estimate._fields)
    return {(name, metric): Estimate(*values) for name, metric, *values in rows.collect()}


STAGE = Stage(
    "evaluate",
    version=3,
    writes=("metrics",),
    reads=reads,
    build=build,
    depends_on=depends_on,
    follows_events=True,
    uses_model=True,
)
