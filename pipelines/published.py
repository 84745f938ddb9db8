"""A day that is published stays as it was served, until a backfill or a rollback replaces it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pipelines.console import say
from pipelines.errors import DibError
from pipelines.ledger import PUBLISHING
from pipelines.plan import Plan
from pipelines.stage import Stage
from pipelines.survey import Run, Survey
from pipelines.train.registry import stored_models


def keeping_published(survey: Survey, day: date) -> Survey:
    """Return the survey with the day's published output marked to stay, and with the model behind
    that output as the one that serves the day.

    Output is not kept if a backfill or a rollback had begun to replace it, and was cut off.
    """
    ledger = survey.ledger
    entries = ((name, ledger.built.get((name, day))) for name in PUBLISHING)
    published = {
        (name, day): built
        for name, built in entries
        if built and built.trusted and built.rows and built.model not in ledger.replacements
    }
    if not published:
        return survey
    stored = stored_models(survey.warehouse)
    models = [built.model for built in published.values() if built.model and built.model in stored]
    served = {day: models[0]} if models else {}
    return replace(survey, facts=replace(survey.facts, published=published, served=served))


def how_to_replace(day: date) -> str:
    return f"dib backfill --from {day} --to {day}"


def require_one_model(plan: Plan, day: date) -> None:
    """Refuse to judge one model's predictions and another's lists as if they were one's."""
    names = [name for name in PUBLISHING if plan.has(plan.stages[name], day)]
    entries = (plan.facts.published.get((name, day)) for name in names)
    models = [built.model if built else plan.model(day) for built in entries]
    if len(set(models)) > 1:
        scored, listed = (model and model.model_id for model in models)
        raise DibError(
            f"the predictions of {day} are by model {scored} and its lists by {listed}, so the day "
            f"cannot be judged; `{how_to_replace(day)}` publishes both from one model"
        )


def tell_what_stays(run: Run, afresh: Plan, stages: Sequence[Stage], day: date) -> None:
    """Say so if a backfill of `stages`, whose plan is `afresh`, would publish something else."""
    published = run.plan.facts.published
    has_changed = (
        afresh.fingerprint(stage, day) != published[stage.name, day].fingerprint
        for stage in stages
        if (stage.name, day) in published
    )
    if published and (afresh.model(day) != run.plan.model(day) or any(has_changed)):
        # Lists are published the night before, so late clicks routinely come after them.
        level = "warning" if ("score", day) in published else "info"
        say(
            f"{day} stays as it was published, though the settings or the data have changed "
            f"since. To replace it: {how_to_replace(day)}",
            level,
            dates=[day],
        )
