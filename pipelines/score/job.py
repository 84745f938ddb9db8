"""The scoring stage."""

from datetime import date

from pipelines.audit.publishing import publish_predictions
from pipelines.ledger import Outcome
from pipelines.score.scoring import rows_to_score, score
from pipelines.stage import Job
from pipelines.train.registry import serving


def build(job: Job) -> dict[date, Outcome]:
    model, folder = serving(job)
    rows = rows_to_score(job, job.day)
    count = publish_predictions(job, score(rows, {model.model_id: folder}, job.config.train.device))
    read = job.ledger.rows_out("features", job.days)
    return {job.day: Outcome(read, count, model_id=model.model_id)}
