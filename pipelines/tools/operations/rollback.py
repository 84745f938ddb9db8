"""Take a model out of service, and publish an earlier one's output in its place."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from pipelines.config import Config
from pipelines.engine.plan import Plan
from pipelines.engine.runner import build_needed
from pipelines.engine.serving import ModelKey, Models, model_of, stored_models
from pipelines.runtime.console import say
from pipelines.runtime.days import stretches
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages import ON_REQUEST
from pipelines.stages.audit.settings import Audit
from pipelines.stages.recommend.stage import list_rules
from pipelines.stages.train.registry import require_fields
from pipelines.state import STAGES, preparing_to_write


def rollback(config: Config, day: date, model_id: str | None = None) -> None:
    """Replace the model that serves `day`, or that was trained to and failed its audit."""
    stages = [stage for stage in STAGES if not stage.trains and stage.applies(config)]
    with preparing_to_write(config, stages, day) as state:
        plan, models, records = state.new_run().plan, state.models, state.models.ledger.records
    current, stored = serving_or_held_back(plan, models, day), stored_models(config.warehouse)
    names = [stage.name for stage in stages if stage.uses_model and stage.name not in ON_REQUEST]
    outputs = [(dated, model_of(r)) for name in names for dated, r in records[name].items()]

    withdrawn = models.withdrawn()
    unfinished = [m for dated, m in outputs if m in withdrawn and dated >= withdrawn[m].day]
    if unfinished and not model_id:
        say("Finishing an earlier rollback, and beginning no other")
        current, target, days = unfinished[0], withdrawn[unfinished[0]], set()
    else:
        target = named(model_id, stored) if model_id else previous(models, day, current, stored)
        if target.day > day:
            raise DibError(f"model {target.model_id} has learnt from {day}, so it cannot serve it")
        require_fields(config, target)
        list_rules(config, target.folder(config.warehouse), day)
        record(plan, models, day, current, target)
        days = {day}
    replaced = {current, *(model for model, by in models.withdrawn().items() if by == target)}
    days |= {dated for dated, model in outputs if model in replaced and dated >= target.day}
    if model_id and target.day > current.day:  # `current` stood in, and keeps its other days
        days = {dated for dated in days if plan.training_day(dated) == plan.training_day(day)}

    # An export may be for a later day than its model's, whose own output must not be touched.
    exported = {
        dated
        for dated, export in records["export"].items()
        if model_of(export) in replaced and (dated in days or dated > max(days))
    }

    fixed = dict.fromkeys(days | exported, target)
    given = replace(state.plan_inputs, rollbacks=models.rollbacks(), fixed_models=fixed)
    unaudited = state.config.model_copy(update={"audit": Audit(enabled=False)})
    run = replace(state, config=unaudited, plan_inputs=given).new_run()
    lacking = (days - models.serving().keys()) | (days & models.held_back())
    for name in names:
        run.plan.aim_at([name], (records[name].keys() & days) | lacking)
    run.plan.aim_at(["export"], exported)
    build_needed(run, stages)
    say(f"{target.model_id} now serves {stretches(days)}, in place of {current.model_id}")
    if "recommend" not in names and (kept := records["recommend"].keys() & days):
        say(f"the lists of {stretches(kept)} stay as they were, since recommend.k is 0", "warning")


def serving_or_held_back(plan: Plan, models: Models, day: date) -> ModelKey:
    if model := models.serving().get(day):
        return model
    if (dated := plan.training_day(day)) and dated in plan.given.trained:
        return ModelKey(dated, plan.given.trained[dated])
    raise DibError(f"no model serves {day}; `dib status` shows what is published")


def record(plan: Plan, models: Models, day: date, current: ModelKey, target: ModelKey) -> None:
    """Put `target` wherever `current` was to serve, so that later runs keep to it.

    If `target` is newer, an earlier rollback is being undone, and only for the day's own slot.
    """
    slot_of = models.slots()
    slots = {slot for slot, model in models.rollbacks().items() if model == current}
    if target.day > current.day:
        own = plan.slot(plan.training_day(day) or day)
        slots = {slot for slot in slots if slot.day == own.day} or {own}
    else:
        slots.add(slot_of[current])
    if target in models.withdrawn() and slot_of[target] not in slots:
        raise DibError(
            f"model {target.model_id} was rolled back; undo that first, with "
            f"`dib rollback --date {target.day} --model {target.model_id}`"
        )
    # A slot that gets its own latest model back needs no rollback any more.
    restored = slot_of[target] if plan.given.trained.get(target.day) == target.fingerprint else None
    models.record_rollback({slot: None if slot == restored else target for slot in slots})


def previous(
    models: Models, day: date, current: ModelKey, stored: Collection[ModelKey]
) -> ModelKey:
    """Return the day's own earlier model if it had one, or else that of the nearest day before."""
    usable = set(stored) - models.withdrawn().keys() - {current}
    for dated, model in sorted(models.ever_published(), key=lambda pair: pair[0])[::-1]:
        if dated <= day and model.day <= current.day and model in usable:
            return model
    raise DibError(f"no model was in service before {current.model_id}; name one with --model")


def named(model_id: str, stored: Collection[ModelKey]) -> ModelKey:
    known = {model.model_id: model for model in stored}
    if model_id not in known:
        raise DibError(f"--model: there is no model {model_id!r}; {suggest(model_id, known)}")
    return known[model_id]
