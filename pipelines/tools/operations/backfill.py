"""Many days at once, with the tables that a nightly run on each would give."""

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
    """From `first` to `last`, both included."""
    stages, asked = leading_to(until, config), days_between(first, last)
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
        days = [day for day in asked if day in log_days or not stages[-1].follows_events]
        run = planned(state, stages, days)
        modelled = [day for day in days if run.plan.training_day(day)]
        if not (modelled if stages[-1].uses_model else days):
            raise DibError(f"nothing can be built for {stretches(asked)}; {coverage(run.plan)}")
    if empty := set(asked) - set(days):
        say(f"No rows are dated {stretches(empty)}")
    if stages[-1].uses_model and (early := set(days) - set(modelled)):
        say(f"No model for {stretches(early)}: there are no earlier rows to train on")

    steps = steps_of(run, stages, force, days_per_job)
    answer(described(run, stages, steps))
    if not is_dry:
        build_needed(run, stages, force, days_per_job)
    return run


def described(run: Run, stages: Sequence[Stage], steps: Sequence[Step]) -> str:
    lines = [f"Plan: {len(steps)} {'job' if len(steps) == 1 else 'jobs'}"]
    for stage in stages:
        days = [day for step in steps if step.stage is stage for day in step.days]
        found = ((day, state_of(run, stage, day)) for day in days)
        lines += explained(stage, ((d, s if s and s.word != "ok" else FORCED) for d, s in found))
    return "\n  ".join(lines) if steps else "Nothing to build: all is up to date"
