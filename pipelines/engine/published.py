"""A day that is published stays as it was served, until a backfill or a rollback replaces it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pipelines.engine.plan import Plan, PlanInputs
from pipelines.engine.serving import Models, model_of, stored_models
from pipelines.engine.stage import Stage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError


def keeping_published(given: PlanInputs, models: Models, day: date) -> PlanInputs:
    """Mark the day's published output to stay, and fix the model behind it as the day's model.

    Output is not kept if a backfill or a rollback had begun to replace it, and was cut off.
    """
    ledger, withdrawn = models.ledger, models.withdrawn()
    published = {
        (name, day): record
        for name in models.publishing_stages
        if (record := ledger.records[name].get(day))
        and record.is_trusted
        and record.rows
        and model_of(record) not in withdrawn
    }
    stored = stored_models(ledger.warehouse.root) if published else ()
    usable = [model for model in map(model_of, published.values()) if model in stored]
    return replace(given, published=published, fixed_models={day: usable[0]} if usable else {})


def how_to_replace(day: date) -> str:
    return f"dib backfill --from {day} --to {day}"


def require_one_model(plan: Plan, day: date) -> None:
    """Refuse to judge one model's predictions and another's lists as if they were one's."""
    models = {
        stage.writes[0]: model_of(record) if record else plan.model(day)
        for stage in plan.stages.values()
        if stage.publishes and plan.has(stage, day)
        for record in [plan.given.published.get((stage.name, day))]
    }
    if len(set(models.values())) > 1:
        told = " and ".join(f"`{table}` by model {m and m.model_id}" for table, m in models.items())
        raise DibError(
            f"{day} has {told}, so the day cannot be judged; `{how_to_replace(day)}` publishes "
            "both from one model"
        )


def tell_what_stays(plan: Plan, backfill: Plan, stages: Sequence[Stage], day: date) -> None:
    """Say so if the plan of a `backfill` of these stages would publish something else."""
    published = plan.given.published
    has_changed = (
        backfill.fingerprint(stage, day) != published[stage.name, day].fingerprint
        for stage in stages
        if (stage.name, day) in published
    )
    if published and (backfill.model(day) != plan.model(day) or any(has_changed)):
        # Lists are published the night before, so late clicks routinely come after them.
        is_routine = not any(plan.stages[name].follows_events for name, _ in published)
        say(
            f"{day} stays as it was published, though the settings or the data have changed "
            f"since. To replace it: {how_to_replace(day)}",
            "info" if is_routine else "warning",
            dates=[day],
        )
