"""`dib backfill`: builds many days at once, giving the tables that nightly runs would give."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import date

from pipelines.config import Config
from pipelines.engine.run import Run
from pipelines.engine.runner import Step, build_needed, steps_of
from pipelines.engine.stage import Stage
from pipelines.nightly import coverage, leading_to, planned
from pipelines.runtime.console import answer, say
from pipelines.runtime.days import DAYS_PER_JOB, days_between, stretches
from pipelines.runtime.errors import DibError
from pipelines.state import State, load_state, preparing_to_write
from pipelines.tools.operations.states import DayState, explained, state_of
from pipelines.tracking import track

FORCED = DayState("forced")


def backfill(
    config: Config,
    first: date,
    last: date,
    until: str | None = None,
    force: bool = False,
    is_dry: bool = False,
    days_per_job: int = DAYS_PER_JOB,
) -> Run:
    """Print the plan for the days from `first` to `last`, both included, and then build them.

    `until` names the last stage to build, and `force` rebuilds days that are up to date. With
    `is_dry`, the plan is printed and nothing is built.
    """
    stages, requested_days = leading_to(until, config), days_between(first, last)
    if not config.log.time and first != last:
        raise DibError("a log with no time has no days to backfill; set log.time, or use `dib run`")
    if is_dry:
        loading: AbstractContextManager[State] = nullcontext(
            load_state(config, stages, last, force)
        )
    else:
        loading = preparing_to_write(config, stages, last, force)
    with loading as state:
        log_days = state.plan_inputs.log_days
        days = [day for day in requested_days if day in log_days or not stages[-1].follows_events]
        run = planned(state, stages, days)
        days_with_model = [day for day in days if run.plan.training_day(day)]
        if not (days_with_model if stages[-1].uses_model else days):
            raise DibError(
                f"nothing can be built for {stretches(requested_days)}; {coverage(run.plan)}"
            )
    if days_without_rows := set(requested_days) - set(days):
        say(f"No rows are dated {stretches(days_without_rows)}")
    if stages[-1].uses_model and (days_without_model := set(days) - set(days_with_model)):
        say(f"No model for {stretches(days_without_model)}: there are no earlier rows to train on")

    steps = steps_of(run, stages, force, days_per_job)
    answer(describe_plan(run, stages, steps))
    if not is_dry:
        build_needed(run, stages, force, days_per_job)
        track(config, run.models)
    return run


def describe_plan(run: Run, stages: Sequence[Stage], steps: Sequence[Step]) -> str:
    """Return the plan as text: the days that each stage will build, and why."""
    lines = [f"Plan: {len(steps)} {'job' if len(steps) == 1 else 'jobs'}"]
    for stage in stages:
        days = [day for step in steps if step.stage is stage for day in step.days]
        states = ((day, state_of(run, stage, day)) for day in days)
        lines += explained(stage, ((d, s if s and s.word != "ok" else FORCED) for d, s in states))
    return "\n  ".join(lines) if steps else "Nothing to build: all is up to date"
