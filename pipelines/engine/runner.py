"""Carrying out a plan, one step at a time, beside any other runs."""

from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

from pipelines.engine.lock_names import day_locks, whole_stage_lock
from pipelines.engine.run import Run
from pipelines.engine.serving import ModelKey
from pipelines.engine.stage import Stage
from pipelines.engine.writing import build_and_record
from pipelines.runtime.console import activity, say
from pipelines.runtime.days import DAYS_PER_JOB, listed, stretches
from pipelines.runtime.errors import DibError, describe


class OvertakenError(DibError):
    """Another run has made this one's plan out of date."""


class Step(NamedTuple):
    stage: Stage
    days: Sequence[date]


def steps_of(
    run: Run, stages: Sequence[Stage], force: bool, days_per_job: int = DAYS_PER_JOB
) -> list[Step]:
    """Return the steps that build tables, many days at once. After them come the models and their
    output, day by day, in the order that nightly runs would take."""
    together, by_day = [], []
    for stage in stages:
        days = days_to_build(run, stage, run.plan.needed[stage.name], force)
        if stage.uses_model or stage.is_daily:
            by_day += [Step(stage, [day]) for day in days]
        else:
            starts = range(0, len(days), days_per_job)
            together += [Step(stage, days[start : start + days_per_job]) for start in starts]
    return together + sorted(by_day, key=lambda step: step.days[0])


def days_to_build(run: Run, stage: Stage, days: Collection[date], force: bool) -> list[date]:
    """Return those of the days that are missing or stale; with `force`, all that can be built."""
    buildable = (day for day in days if not run.is_rotated(stage, day))
    return sorted(day for day in buildable if force or not run.is_current(stage.name, day))


def build_needed(
    run: Run, stages: Sequence[Stage], force: bool = False, days_per_job: int = DAYS_PER_JOB
) -> None:
    """Build what the plan needs of these stages and the warehouse lacks; with `force`, all of it.

    In a run of several days, a day whose model or audit fails holds up no other day.
    """
    steps = steps_of(run, stages, force, days_per_job)
    for stage in stages:
        if run.plan.needed[stage.name] and all(step.stage is not stage for step in steps):
            say(f"{stage.name}: up to date")
    has_several_days = len(run.plan.days) > 1
    failures: dict[date, str] = {}
    untrained: set[ModelKey] = set()
    for number, (stage, days) in enumerate(steps, 1):
        day, progress = days[0], f"[{number}/{len(steps)}] " * has_several_days
        try:
            if stage.uses_model and (model := run.plan.model(day)) and model in untrained:
                raise DibError(f"it needs the model of {model.day}, which failed")
            if day not in failures:
                take_step(run, Step(stage, days), force, progress)
        except DibError as error:
            if isinstance(error, OvertakenError) or not (has_several_days and stage.uses_model):
                raise
            if stage.trains:
                untrained.add(run.plan.own_model(day))
                run.plan.forget_training(day)
            if day not in failures:
                failures[day] = f"{stage.name} {day}: {describe(error)}"
                say(failures[day], "warning", stage=stage.name, dates=days)
    if failures:
        first = failures[min(failures)]
        raise DibError(f"{stretches(failures)} failed, and the rest is built; {first}")
    report_rollbacks(run)


def take_step(run: Run, step: Step, force: bool, progress: str) -> None:
    """Lock what the step reads and writes, and build the days that no other run has meanwhile."""
    stage, plan = step.stage, run.plan

    def remaining(days: Sequence[date]) -> list[date]:
        run.ledger.refresh()
        return days_to_build(run, stage, days, force)

    days = remaining(step.days)
    # A model's files never change, so reading them needs no lock.
    read = {n: dates for n, dates in plan.inputs(stage, days).items() if not plan.stages[n].trains}
    reads, writes = [*day_locks(read), *map(whole_stage_lock, read)], day_locks({stage.name: days})
    if not stage.uses_model:  # it may change its table's schema
        writes.append(f"the {stage.name} stage")
    with run.warehouse.locks.hold(reads, writes if days else ()) as lock:
        if not (days := remaining(days)):
            say(f"{progress}{stage.name} {listed(step.days)}: built meanwhile")
            return
        title = f"{progress}{stage.name} {listed(days)}"
        with activity(title, stage=stage.name, dates=days) as report:
            refuse_if_overtaken(run, stage, days)
            build_and_record(run, stage, days, report, lock)


def refuse_if_overtaken(run: Run, stage: Stage, days: Sequence[date]) -> None:
    """Stop if another run has changed what this step reads or writes, so as not to undo that."""
    plan, records = run.plan, run.ledger.records[stage.name]
    if stage.uses_model and run.models.rollbacks() != plan.given.rollbacks:
        raise OvertakenError("a model was rolled back meanwhile; run again")
    newer = [day for day in days if day in records and records[day].ended > run.planned_at]
    changed = [
        (stage.name, d) for d in newer if records[d].fingerprint != plan.fingerprint(stage, d)
    ]
    for name, read in plan.inputs(stage, days).items():
        if not plan.stages[name].trains:
            changed += [(name, day) for day in read if not run.is_current(name, day)]
    for name, day in changed:
        raise OvertakenError(
            f"another run has built {name} of {day} meanwhile, from other files or settings; "
            "run again"
        )


def report_rollbacks(run: Run) -> None:
    """Tell the user of each day whose own model a rollback keeps out of service."""
    plan, trained = run.plan, run.models.latest_trained()
    for day in sorted(plan.training_days & trained.keys()):
        replacement, model = plan.given.rollbacks.get(plan.slot(day)), ModelKey(day, trained[day])
        if replacement and model != replacement == plan.model(day):
            say(
                f"The model of {day} was rolled back, and {replacement.model_id} serves instead. "
                f"To undo that: dib rollback --date {day} --model {model.model_id}"
            )
