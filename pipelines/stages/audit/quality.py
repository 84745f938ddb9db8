"""Whether a model is clearly worse than the one in service, on the same rows.

They are compared by the log loss of `probability`. AUC of `score` would reward the bias.
"""

import math
from collections.abc import Iterator
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.engine.ledger import total_rows
from pipelines.engine.serving import ModelKey, stored_models
from pipelines.stages.audit.left_out import left_out_days
from pipelines.stages.audit.sampling import AuditTarget
from pipelines.stages.evaluate.metrics import log_loss
from pipelines.stages.ingest.floods import flooding_users, with_flood_marked
from pipelines.stages.score.scoring import rows_to_score, score
from pipelines.stages.train.registry import lost_fields

SAMPLE_ROWS = 200_000
SIGNIFICANT = 3  # a model must be worse by this many standard errors to fail


def quality_faults(audited: AuditTarget, day: date, stage: str) -> Iterator[str]:
    """Yield a reason if the model is clearly worse than the one in service, on the rows of `day`.

    The one in service made the latest output of `stage`. Broken labels would favour a broken model,
    so for a day that has them the last sound day stands in. Bots' rows are left out for the same
    reason.
    """
    model, rival = audited.model, audited.history.in_service(audited.day, [stage])
    if not rival or rival == model or not audited.is_full(day):
        return
    if rival not in stored_models(audited.config.warehouse):
        return
    fault = worse_log_loss(audited, day, model, rival)
    if fault and left_out_days(audited.history.table, audited.config, [day]):
        sound = [other for other in audited.days_before(day) if audited.is_full(other)]
        fault = worse_log_loss(audited, sound[-1], model, rival) if sound else None
    if fault:
        yield fault


def worse_log_loss(audited: AuditTarget, day: date, model: ModelKey, rival: ModelKey) -> str | None:
    """Return the audit's reason if `model` is clearly worse than `rival` on the day."""
    every_row = audited.history.table("features", [day])
    item_count = total_rows(audited.history.records["stats"], [day])
    rows = rows_to_score(every_row, audited.history.table("item_stats", [day]), day, item_count)
    rows = rows.where(audited.is_sampled([day], SAMPLE_ROWS))
    rows = with_flood_marked(rows, flooding_users(every_row)).where("NOT _is_flood")
    rival_losses = losses(audited, rows, rival).select("event_id", F.col("loss").alias("rival"))
    both, gap = (
        losses(audited, rows, model).join(rival_losses, "event_id", "inner"),
        F.expr("loss - rival"),
    )
    count, rate, model_loss, rival_loss, spread = both.agg(
        F.count("*"), F.avg("label"), F.avg("loss"), F.avg("rival"), F.stddev(gap)
    ).collect()[0]
    allowed = audited.config.audit.max_logloss_rise * rival_loss
    # Labels of one class, as in a log of clicks alone, say nothing of a model.
    if 0 < rate < 1 and model_loss - rival_loss > max(
        allowed, SIGNIFICANT * spread / math.sqrt(count)
    ):
        return (
            f"model {model.model_id} has a log loss of {model_loss:.4f} on {day}, and "
            f"{rival.model_id}, which is in service, has {rival_loss:.4f} (audit.max_logloss_rise)"
        )
    return None


def losses(audited: AuditTarget, rows: DataFrame, model: ModelKey) -> DataFrame:
    """Score the rows with `model`, and return each one's `event_id`, `label` and log `loss`.

    A field of the model that the config no longer has is taken as null.
    """
    folder = model.folder(audited.config.warehouse)
    lost = [field.name for field in lost_fields(audited.config, model)]
    scored = score(rows, {model.model_id: folder}, audited.config.train.device, lost)
    return scored.select("event_id", "label", log_loss().alias("loss"))
