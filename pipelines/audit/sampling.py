"""The rows that an audit looks at."""

from collections.abc import Collection
from datetime import date
from statistics import median

from pyspark.sql import Column
from pyspark.sql import functions as F

from pipelines.audit.labels import ENOUGH_ROWS
from pipelines.audit.left_out import recorded_left_out
from pipelines.ingest.events import lot
from pipelines.stage import Job
from pipelines.tables import on_days

USUAL_DAYS = 7


def rows_on(job: Job, day: date) -> int:
    return job.ledger.rows_out("features", [day])


def is_full(job: Job, day: date) -> bool:
    return rows_on(job, day) >= ENOUGH_ROWS


def days_before(job: Job, day: date, count: int = USUAL_DAYS) -> list[date]:
    """The last days of the window whose features are up to date, but for any that were held back
    or are left out."""
    left_out = recorded_left_out(job, job.day, job.config.train.window_days)
    current = (d for d in job.window(day) if d not in left_out and job.is_current("features", d))
    return [other for other in current if ("score", other) not in job.ledger.errors][-count:]


def usual_rows(job: Job) -> float:
    earlier = days_before(job, job.day) if job.config.log.time else []
    return median(rows_on(job, day) for day in earlier) if earlier else 0


def is_sampled(job: Job, days: Collection[date], rows: int) -> Column:
    """True for about so many `rows` of each of those days of `features`."""
    shares = ((day, rows / max(rows_on(job, day), 1)) for day in days)
    share = F.create_map(*(F.lit(part) for pair in shares for part in pair))
    return F.expr(on_days(days)) & (lot("audit") < share[F.col("event_date")])
