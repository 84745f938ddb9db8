"""Take a model out of service, and publish an earlier one's output in its place."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from pipelines.building import build_needed
from pipelines.config import Config
from pipelines.config.schema import Audit
from pipelines.console import say
from pipelines.errors import DibError, suggest
from pipelines.fingerprint import ModelKey, Slot
from pipelines.ledger import PUBLISHING, Ledger
from pipelines.nightly import STAGES
from pipelines.plan import Plan
from pipelines.stage import stretches
from pipelines.survey import Run, surveying
from pipelines.train.registry import check_fields, stored_models


def rollback(config: Config, day: date, model_id: str | None = None) -> None:
    """Of the model that serves `day`, or was trained to and failed its audit."""
    stages = [stage for stage in STAGES if stage.name != "train" and stage.applies(config)]
    with surveying(config, stages, day) as survey:
        warehouse, ledger = survey.warehouse, survey.ledger
    plan, stored = Plan(STAGES, config, survey.facts, []), stored_models(warehouse)
    current = serving_or_held_back(plan, ledger, day)
    names = {stage.name for stage in stages}
    outputs = [(d, b.model) for (name, d), b in ledger.built.items() if b.model and name in names]

    if not model_id and (left := [model for _, model in outputs if model in ledger.replacements]):
        say("Finishing an earlier rollback, and beginning no other")
        current, target = left[0], ledger.replacements[left[0]]
        days = {dated for dated, model in outputs if model == current and dated >= target.day}
    else:
        target = named(model_id, stored) if model_id else previous(ledger, day, current, stored)
        if target.day > day:
            raise DibError(f"model {target.model_id} has learnt from {day}, so it cannot serve it")
        check_fields(config, warehouse, target)
        days = {day, *(dated for dated, model in outputs if model == current)}
        if target.day > current.day:  # `current` stood in for it, and keeps its other days
            own = plan.training_day(day)
            days = {d for d in days if d >= target.day and plan.training_day(d) == own}
        record(plan, ledger, day, current, target)

    facts = replace(survey.facts, pins=dict(ledger.pins), restored=target)
    plan = Plan(STAGES, config.model_copy(update={"audit": Audit(enabled=False)}), facts, [])
    held_back = {dated for name, dated in ledger.errors if name in PUBLISHING}
    lacking = (days - ledger.serving().keys()) | (days & held_back)
    for name in (stage.name for stage in stages if stage.uses_model):
        plan.aim_at([name], lacking | (ledger.days(name).keys() & days))
    run = Run(**vars(replace(survey, facts=facts)), plan=plan)
    build_needed(run, stages)
    say(f"{target.model_id} now serves {stretches(days)}, in place of {current.model_id}")
    if "recommend" not in names and (kept := ledger.days("recommend").keys() & days):
        say(f"the lists of {stretches(kept)} stay as they were, since recommend.k is 0", "warning")


def serving_or_held_back(plan: Plan, ledger: Ledger, day: date) -> ModelKey:
    if model := ledger.serving().get(day):
        return model
    if (dated := plan.training_day(day)) and dated in plan.facts.trained:
        return ModelKey(dated, plan.facts.trained[dated])
    raise DibError(f"no model serves {day}; `dib status` shows what is published")


def record(plan: Plan, ledger: Ledger, day: date, current: ModelKey, target: ModelKey) -> None:
    """Pin `target` wherever `current` was to serve, so that later runs keep to it."""

    def slot_of(model: ModelKey) -> Slot:
        settings = ledger.trained[model].settings if model in ledger.trained else None
        return Slot(model.day, settings) if settings else plan.slot(model.day)

    slots = {slot for slot, model in ledger.pins.items() if model == current}
    if target.day > current.day:
        own = plan.slot(plan.training_day(day) or day)
        slots = {slot for slot in slots if slot.day == own.day} or {own}
    else:
        slots.add(slot_of(current))
    is_latest = plan.facts.trained.get(target.day) == target.fingerprint
    ledger.pin({s: None if is_latest and s == slot_of(target) else target for s in slots})
    ledger.withdraw(target if target.day > current.day else current, target)


def previous(
    ledger: Ledger, day: date, current: ModelKey, stored: Collection[ModelKey]
) -> ModelKey:
    """The day's own earlier model if it had one, or else that of the nearest day before."""
    for dated, model in sorted(ledger.published, key=lambda pair: pair[0])[::-1]:
        is_usable = model in stored and model not in ledger.replacements
        if dated <= day and model != current and model.day <= current.day and is_usable:
            return model
    raise DibError(f"no model was in service before {current.model_id}; name one with --model")


def named(model_id: str, stored: Collection[ModelKey]) -> ModelKey:
    known = {model.model_id: model for model in stored}
    if model_id not in known:
        raise DibError(f"--model: there is no model {model_id!r}; {suggest(model_id, known)}")
    return known[model_id]
