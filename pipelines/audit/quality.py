"""Whether a model is clearly worse than the one in service, on the same rows.

They are compared by the log loss of `probability`. AUC of `score` would reward the bias.
"""

import math
from collections.abc import Iterator
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.audit.left_out import left_out_days
from pipelines.audit.sampling import days_before, is_full, is_sampled
from pipelines.evaluate.metrics import log_loss
from pipelines.fingerprint import ModelKey
from pipelines.ingest.floods import with_flood_marked
from pipelines.score.scoring import rows_to_score, score
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.registry import lost_fields, model_folder, serving, stored_models

SAMPLE_ROWS = 200_000
SIGNIFICANT = 3  # standard errors


def quality_faults(job: Job, day: date, stage: str) -> Iterator[str]:
    """Compare the model with the one behind the latest output of `stage`, on the rows of `day`.

    Broken labels would favour a broken model, so for a day that has them the last sound one stands
    in. Bots' rows are left out for the same reason.
    """
    model, rival = serving(job)[0], job.ledger.in_service(job.day, [stage])
    if not rival or rival == model or not is_full(job, day):
        return
    if rival not in stored_models(job.warehouse):
        return
    fault = worse_log_loss(job, day, model, rival)
    if fault and left_out_days(job.warehouse, job.config, [day]):
        sound = [other for other in days_before(job, day) if is_full(job, other)]
        fault = worse_log_loss(job, sound[-1], model, rival) if sound else None
    if fault:
        yield fault


def worse_log_loss(job: Job, day: date, model: ModelKey, rival: ModelKey) -> str | None:
    """Return the audit's reason if `model` is clearly worse than `rival` on the day."""
    rows = rows_to_score(job, day).where(is_sampled(job, [day], SAMPLE_ROWS))
    every_row = job.warehouse.read("features").where(on_days([day]))
    rows = with_flood_marked(rows, every_row).where("NOT _is_flood")
    rivals = losses(job, rows, rival).select("event_id", F.col("loss").alias("rival"))
    both, gap = losses(job, rows, model).join(rivals, "event_id", "inner"), F.expr("loss - rival")
    count, rate, own, other, spread = both.agg(
        F.count("*"), F.avg("label"), F.avg("loss"), F.avg("rival"), F.stddev(gap)
    ).collect()[0]
    allowed = job.config.audit.max_logloss_rise * other
    # Labels of one class, as in a log of clicks alone, say nothing of a model.
    if 0 < rate < 1 and own - other > max(allowed, SIGNIFICANT * spread / math.sqrt(count)):
        return (
            f"model {model.model_id} has a log loss of {own:.4f} on {day}, and {rival.model_id}, "
            f"which is in service, has {other:.4f} (audit.max_logloss_rise)"
        )
    return None


def losses(job: Job, rows: DataFrame, model: ModelKey) -> DataFrame:
    """A field that the config no longer has is null."""
    folder = model_folder(job.warehouse, model)
    lost = [field.name for field in lost_fields(job.config, job.warehouse, model)]
    scored = score(rows, {model.model_id: folder}, job.config.train.device, lost)
    return scored.select("event_id", "label", log_loss().alias("loss"))
