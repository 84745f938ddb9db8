"""The scoring stage."""

from datetime import date

from pyspark.sql import DataFrame

from pipelines.audit.publishing import publish_predictions
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.ledger import Outcome
from pipelines.names import event_columns
from pipelines.score.scoring import rows_to_score, score
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.field_reader import in_file_order
from pipelines.train.registry import lost_fields, model_folder, serving

SAME_ROW = ["event_id", "item_id"]


def build(job: Job) -> dict[date, Outcome]:
    rows, model = rows_to_score(job, job.day), job.model
    if "score" in job.published:
        model, count = job.ledger.built["score", job.day].model, follow_events(job, rows)
    else:
        count = publish_predictions(job, *scored(job, rows))
    assert model
    read = job.ledger.rows_out("features", job.days)
    return {job.day: Outcome(read, count, model_id=model.model_id)}


def scored(job: Job, rows: DataFrame) -> tuple[DataFrame, bool]:
    """Return the predictions, and whether the model was given all its fields.

    The model behind a day's published output scores that day even if the config has since dropped
    one of its fields, since the day is to be judged as it was served.
    """
    model, lost = job.model, []
    assert model
    if job.published:
        lost = [field.name for field in lost_fields(job.config, job.warehouse, model)]
    if lost:
        say(
            f"model {model.model_id} served {job.day} and reads {', '.join(lost)}, which the "
            "config no longer has, so it scores the day with nulls there",
            "warning",
        )
    folder = model_folder(job.warehouse, model) if lost else serving(job)[1]
    return score(rows, {model.model_id: folder}, job.config.train.device, lost), not lost


def follow_events(job: Job, rows: DataFrame) -> int:
    """Bring published predictions up to date with their day's events, and return their number.

    Every row keeps the scores that it was published with and takes its latest label. Late rows are
    scored by the model that scored the others.
    """
    published = job.warehouse.read("predictions", job.warehouse.version("predictions"))
    scores = published.where(on_days(job.days)).select(
        *SAME_ROW, "score", "probability", "model_id"
    )
    names = [*event_columns(rows), "score", "probability", "model_id"]
    kept = rows.join(scores, SAME_ROW, "inner").select(names)
    late = rows.join(scores, SAME_ROW, "left_anti")
    if late.isEmpty():
        return publish_predictions(job, kept, audits_model=False)
    if job.model != (first := job.ledger.built["score", job.day].model):
        raise DibError(
            f"{job.day} has late rows, and the files of {first and first.model_id}, which scored "
            "the others, are gone; replace the day with `dib backfill`"
        )
    added, has_all_fields = scored(job, in_file_order(late))
    return publish_predictions(job, kept.unionByName(added), has_all_fields)
