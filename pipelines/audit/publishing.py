"""Compute, audit, and only then commit."""

from collections.abc import Callable, Iterator
from itertools import chain

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from pipelines.audit.inputs import input_faults
from pipelines.audit.labels import ENOUGH_ROWS
from pipelines.audit.quality import quality_faults
from pipelines.audit.sampling import days_before, is_full, rows_on, usual_rows
from pipelines.errors import DibError
from pipelines.ledger import INVALIDATED
from pipelines.stage import Job
from pipelines.tables import on_days


def publish_predictions(job: Job, predictions: DataFrame, audits_model: bool = True) -> int:
    """Without `audits_model`, only the number of rows and the scores themselves are checked."""

    def faults(found: Row) -> Iterator[str]:
        if found.rows != (events := job.ledger.rows_out("features", job.days)):
            yield f"{found.rows:,} rows were scored, of {events:,}"
        yield from too_few(job, "rows", found.rows, usual_rows(job), "a usual day has")
        if audits_model:
            yield from input_faults(job, job.day)
            yield from quality_faults(job, job.day, "score")

    return publish(job, "score", "predictions", predictions, "probability", faults)


def publish_lists(job: Job, lists: DataFrame) -> int:
    def faults(found: Row) -> Iterator[str]:
        if earlier := [day for day in job.ledger.days("recommend") if day <= job.day]:
            firsts = job.warehouse.read("recommendations").where(on_days([max(earlier)]))
            users = firsts.where("rank = 1").count()
            yield from too_few(job, "users with a list", found.users, users, f"{max(earlier)} has")
            if found.users:
                places = job.ledger.rows_out("recommend", [max(earlier)])
                length = min(places / max(users, 1), job.config.recommend.length)
                same_users = "lists as long as the last would have"
                yield from too_few(job, "places", found.rows, length * found.users, same_users)
        if job.is_current("score", job.day):  # the model has passed on this day's rows
            return
        # Lists may be made before the day has its rows. Then the latest day stands in.
        is_in = job.is_current("features", job.day) and rows_on(job, job.day) >= usual_rows(job) / 2
        days = [*days_before(job, job.day), *[job.day] * is_in]
        if full := [day for day in days if is_full(job, day)]:
            yield from input_faults(job, full[-1])
            yield from quality_faults(job, full[-1], "recommend")

    users = F.count_if(F.col("rank") == 1).alias("users")
    return publish(job, "recommend", "recommendations", lists, "adjusted_score", faults, users)


def publish(
    job: Job,
    stage: str,
    table: str,
    rows: DataFrame,
    second_score: str,
    faults: Callable[[Row], Iterator[str]],
    *measures: Column,
) -> int:
    """Replace the day's rows, and return how many there are. `faults` is given their `measures`."""
    is_number = F.greatest(*map(F.abs, ("score", second_score))) < float("inf")
    is_number &= F.col("score").isNotNull() & F.col(second_score).isNotNull()
    rows.persist()
    try:
        found = rows.agg(
            F.count("*").alias("rows"),
            F.count_if(~is_number).alias("broken"),
            (F.min("score") == F.max("score")).alias("is_constant"),
            *measures,
        ).collect()[0]
        if stage == "recommend" and not found.rows:
            raise DibError(
                f"there are no lists for {job.day}, so `{table}` is left as it was: "
                f"recommend.exclude ({job.config.recommend.exclude}) leaves no user any item, or "
                "no row has a user. Mend that, or turn lists off with recommend.k: 0"
            )
        if job.config.audit.enabled:
            in_place = job.ledger.rows_out(stage, job.days)
            if found_faults := list(chain(score_faults(found, in_place), faults(found))):
                more = f"; and {len(found_faults) - 4} more" * (len(found_faults) > 4)
                raise DibError(
                    f"the audit of {job.day} failed, so `{table}` is left as it was "
                    f"(--set audit.enabled=false publishes anyway): "
                    f"{'; '.join(found_faults[:4])}{more}"
                )
        if stage not in job.published:
            # If the run dies between this commit and the ledger's, the old entry must not count.
            job.ledger.mark(stage, job.days.keys() & job.ledger.days(stage), INVALIDATED)
        job.warehouse.replace(table, rows, on_days(job.days))
    finally:
        rows.unpersist()
    return found.rows


def score_faults(found: Row, in_place: int) -> Iterator[str]:
    if in_place and not found.rows:
        yield f"no rows would replace {in_place:,}"
    if found.broken:
        yield f"{found.broken:,} of {found.rows:,} scores are null or not finite"
    if found.is_constant and found.rows >= ENOUGH_ROWS:
        yield f"all {found.rows:,} scores are the same"


def too_few(job: Job, what: str, count: int, usual: float, where: str) -> Iterator[str]:
    if usual >= ENOUGH_ROWS and count < job.config.audit.min_row_share * usual:
        yield f"there are {count:,} {what}, and {where} {usual:,.0f} (audit.min_row_share)"
