"""The audits of a day's predictions and lists, which run before those are written."""

from collections.abc import Iterator
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.engine.ledger import total_rows
from pipelines.stages.audit.inputs import input_faults
from pipelines.stages.audit.labels import ENOUGH_ROWS
from pipelines.stages.audit.quality import quality_faults
from pipelines.stages.audit.sampling import AuditTarget


class Scores(NamedTuple):
    """A summary of the rows that are to be published."""

    rows: int
    broken: int  # the rows with a score that is null or not finite
    is_constant: bool
    lists: int  # the number of users with a list, which is 0 for predictions


def summarise_scores(rows: DataFrame, second_score: str) -> Scores:
    """Count the rows, their broken scores and their lists, and see whether all scores are equal.

    `second_score` names the column, besides the scores, that must be a finite number.
    """
    of_outcomes = (name for name in rows.columns if name.startswith(("score_", "expected_")))
    is_number = F.greatest(*map(F.abs, ("score", second_score, *of_outcomes))) < float("inf")
    is_number &= F.col("score").isNotNull() & F.col(second_score).isNotNull()
    is_first = F.col("rank") == 1 if "rank" in rows.columns else F.lit(False)
    measures = F.count_if(~is_number), F.min("score") == F.max("score"), F.count_if(is_first)
    return Scores(*rows.agg(F.count("*"), *measures).collect()[0])


def prediction_faults(audited: AuditTarget, scores: Scores, audits_model: bool) -> Iterator[str]:
    """Yield each reason not to publish the day's predictions.

    Without `audits_model`, only the number of rows and the scores themselves are checked, and not
    the model's inputs or its quality.
    """
    yield from score_faults(audited, scores, "score")
    if scores.rows != (events := audited.rows_on(audited.day)):
        # Users may have been forgotten since `runs` recorded that number.
        events = audited.history.table("features", [audited.day]).count()
    if scores.rows != events:
        yield f"{scores.rows:,} rows were scored, of {events:,}"
    yield from too_few(audited, "rows", scores.rows, audited.usual_rows(), "a usual day has")
    if audits_model:
        yield from input_faults(audited, audited.day)
        yield from quality_faults(audited, audited.day, "score")


def list_faults(audited: AuditTarget, scores: Scores) -> Iterator[str]:
    """Yield each reason not to publish the day's lists.

    Their number and length are compared with those of the latest published lists. The model's
    inputs and quality are audited too, unless the day's predictions are up to date.
    """
    day, history = audited.day, audited.history
    yield from score_faults(audited, scores, "recommend")
    if last := max((other for other in history.records["recommend"] if other <= day), default=None):
        users = history.table("recommendations", [last]).where("rank = 1").count()
        yield from too_few(audited, "users with a list", scores.lists, users, f"{last} has")
        length = min(
            history.records["recommend"][last].rows / max(users, 1), audited.config.recommend.k
        )
        same_users = "lists as long as the last would have"
        yield from too_few(audited, "places", scores.rows, length * scores.lists, same_users)
    if history.is_current("score", day):  # the model has passed on this day's rows
        return
    # Lists may be made before the day has its rows. Then the latest day stands in.
    has_rows = (
        history.is_current("features", day) and audited.rows_on(day) >= audited.usual_rows() / 2
    )
    if full_days := list(filter(audited.is_full, [*audited.days_before(day), *[day] * has_rows])):
        yield from input_faults(audited, full_days[-1])
        yield from quality_faults(audited, full_days[-1], "recommend")


def score_faults(audited: AuditTarget, scores: Scores, stage: str) -> Iterator[str]:
    """Yield a reason if scores are broken or all equal, or if an empty day would replace rows."""
    if (
        existing_rows := total_rows(audited.history.records[stage], [audited.day])
    ) and not scores.rows:
        yield f"no rows would replace {existing_rows:,}"
    if scores.broken:
        yield f"{scores.broken:,} of {scores.rows:,} scores are null or not finite"
    if scores.is_constant and scores.rows >= ENOUGH_ROWS:
        yield f"all {scores.rows:,} scores are the same"


def too_few(audited: AuditTarget, what: str, count: int, usual: float, where: str) -> Iterator[str]:
    """Yield a reason if `count` is below `audit.min_row_share` of `usual`.

    In the message, `what` names the things counted, and `where` says where the usual number is
    from.
    """
    if usual >= ENOUGH_ROWS and count < audited.config.audit.min_row_share * usual:
        yield f"there are {count:,} {what}, and {where} {usual:,.0f} (audit.min_row_share)"
