"""Carrying out a plan, one step at a time, beside any other runs."""

import time
from collections.abc import Collection, Sequence
from datetime import date
from typing import NamedTuple

from pipelines.claims import Claim
from pipelines.config.schema import DAYS_PER_JOB
from pipelines.console import activity, say
from pipelines.errors import DibError, describe
from pipelines.fingerprint import ModelKey
from pipelines.ledger import FAILED, INVALIDATED, PUBLISHING
from pipelines.stage import Job, Stage, day_claims, listed, stretches, whole_claim
from pipelines.survey import Run


class OvertakenError(DibError):
    """Another run has made this one's plan out of date."""


class Step(NamedTuple):
    stage: Stage
    days: Sequence[date]


def steps_of(
    run: Run, stages: Sequence[Stage], force: bool, days_per_job: int = DAYS_PER_JOB
) -> list[Step]:
    """Tables for many days at once. Then models and their output, in the order of nightly runs."""
    together, by_day = [], []
    for stage in stages:
        days = to_build(run, stage, run.plan.needed[stage.name], force)
        if stage.uses_model:
            by_day += [Step(stage, [day]) for day in days]
        else:
            starts = range(0, len(days), days_per_job)
            together += [Step(stage, days[start : start + days_per_job]) for start in starts]
    return together + sorted(by_day, key=lambda step: step.days[0])


def to_build(run: Run, stage: Stage, days: Collection[date], force: bool) -> list[date]:
    kept = run.kept if stage.name == "ingest" else ()
    return sorted(d for d in days if d not in kept and (force or not run.is_current(stage.name, d)))


def build_needed(run: Run, stages: Sequence[Stage], force: bool = False) -> None:
    """All that the plan needs of these stages and lacks; with `force`, anew."""
    build(run, stages, steps_of(run, stages, force), force)


def build(run: Run, stages: Sequence[Stage], steps: Sequence[Step], force: bool) -> None:
    """A day whose model or audit fails holds up no other day, as in nightly runs."""
    for stage in stages:
        if all(step.stage is not stage for step in steps):
            say(f"{stage.name}: up to date")
    is_many = len(run.plan.days) > 1
    failed: dict[date, str] = {}
    untrained: set[ModelKey] = set()
    for number, (stage, days) in enumerate(steps, 1):
        day = days[0]
        try:
            if stage.uses_model and (model := run.plan.model(day)) and model in untrained:
                raise DibError(f"it needs the model of {model.day}, which failed")
            if day not in failed:
                take(run, Step(stage, days), force, f"[{number}/{len(steps)}] " * is_many)
        except DibError as error:
            if isinstance(error, OvertakenError) or not (is_many and stage.uses_model):
                raise
            if stage.name == "train":
                untrained.add(run.plan.own_model(day))
                run.plan.do_without(day)
            if day not in failed:
                failed[day] = f"{stage.name} {day}: {describe(error)}"
                say(failed[day], "warning", stage=stage.name, dates=days)
    if failed:
        raise DibError(f"{stretches(failed)} failed, and the rest is built; {failed[min(failed)]}")
    report_rollbacks(run)


def take(run: Run, step: Step, force: bool, progress: str) -> None:
    stage, plan = step.stage, run.plan

    def remaining(days: Sequence[date]) -> list[date]:
        run.ledger.refresh()
        return to_build(run, stage, days, force)

    days = remaining(step.days)
    # A model's files never change, so reading them needs no claim.
    read = {name: dates for name, dates in plan.inputs(stage, days).items() if name != "train"}
    reads, writes = [*day_claims(read), *map(whole_claim, read)], day_claims({stage.name: days})
    if not stage.uses_model:  # it may change its table's schema
        writes.append(f"the {stage.name} stage")
    with run.warehouse.claims.hold(reads, writes if days else ()) as claim:
        if not (days := remaining(days)):
            say(f"{progress}{stage.name} {listed(step.days)}: built meanwhile")
            return
        fingerprints = {day: plan.fingerprint(stage, day) for day in days}
        title = f"{progress}{stage.name} {listed(days)}"
        with (
            activity(title, stage=stage.name, dates=days) as report,
            run.job(stage, fingerprints, report) as job,
        ):
            check_unchanged(run, stage, job)
            record(run, stage, job, claim)


def record(run: Run, stage: Stage, job: Job, claim: Claim) -> None:
    ledger, started = run.ledger, time.monotonic()
    try:
        # If the run dies between the table's commit and the ledger's, the old entry must not count.
        # A new model replaces no other, and published output stands until its audit has passed.
        if stage.name not in ("train", *PUBLISHING):
            ledger.mark(stage.name, job.days.keys() & ledger.days(stage.name), INVALIDATED)
        outcomes = stage.build(job)
        bases = {day: run.plan.basis(stage, day) for day in job.days}
        ledger.succeed(stage.name, outcomes, job.days, bases, time.monotonic() - started)
    except BaseException as error:
        seconds = (time.monotonic() - started) / len(job.days)
        try:
            ledger.mark(stage.name, job.days, FAILED, error=describe(error), seconds=seconds)
        except Exception:  # Spark is gone, so the next run records it
            claim.error = describe(error)
        raise


def check_unchanged(run: Run, stage: Stage, job: Job) -> None:
    """A plan that another run has overtaken must not undo that run's work."""
    if stage.uses_model and run.ledger.pins != run.facts.pins:
        raise OvertakenError("a model was rolled back meanwhile; run again")
    built = run.ledger.days(stage.name)
    newer = [d for d in job.days if d in built and built[d].ended > run.as_of]
    changed = [(stage.name, d) for d in newer if built[d].fingerprint != job.days[d]]
    for name, days in job.inputs.items():
        changed += [(name, d) for d in days if name != "train" and not job.is_current(name, d)]
    for name, day in changed:
        raise OvertakenError(
            f"another run has built {name} of {day} meanwhile, from other files or settings; "
            "run again"
        )


def report_rollbacks(run: Run) -> None:
    plan = run.plan
    for day in sorted(plan.training_days):
        pinned = plan.facts.pins.get(plan.slot(day))
        latest = run.ledger.days("train").get(day)
        own = latest and ModelKey(day, latest.fingerprint)
        if pinned and own and pinned != own and pinned == plan.model(day):
            say(
                f"The model of {day} was rolled back, and {pinned.model_id} serves instead. To "
                f"undo that: dib rollback --date {day} --model {own.model_id}"
            )
