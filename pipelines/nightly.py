"""The nightly run: find what day D needs and lacks, and build it stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from pipelines.config import Config
from pipelines.engine.plan import Plan
from pipelines.engine.published import keeping_published, require_one_model, tell_what_stays
from pipelines.engine.run import Run
from pipelines.engine.runner import build_needed
from pipelines.engine.stage import Stage
from pipelines.runtime.days import listed
from pipelines.runtime.errors import DibError
from pipelines.stages import ON_REQUEST, SUMMARIES
from pipelines.state import STAGES, State, preparing_to_write
from pipelines.tracking import track


def run(
    config: Config,
    day: date,
    until: str | None = None,
    force: bool = False,
    republish: bool = False,
) -> Run:
    """Build what `day` needs of each stage up to `until`, or of all; with `force`, anew.

    The day's published predictions and lists stay as they are, but with `force` or `republish`.
    """
    stages = leading_to(until, config)
    with preparing_to_write(config, stages, day, force) as state:
        given = state.plan_inputs
        if any(stage.uses_model for stage in stages) and not (force or republish):
            given = keeping_published(given, state.models, day)
        tonight = planned(replace(state, plan_inputs=given), stages, [day])
        require_rows(tonight.plan, day, stages)
    if any(stage.name == "evaluate" for stage in stages):
        require_one_model(tonight.plan, day)
    build_needed(tonight, stages, force)
    if stages[-1].uses_model:
        track(config, tonight.models)
    tell_what_stays(tonight.plan, state.new_run([day]).plan, stages, day)
    return tonight


def leading_to(until: str | None, config: Config) -> list[Stage]:
    """Return the stages that a run up to `until` goes through, in order.

    A stage that needs no log of the day, as `recommend`, leaves out the earlier ones that do.
    """
    candidates = STAGES[: list(SUMMARIES).index(until) + 1] if until else STAGES
    last = candidates[-1]
    if until and not last.applies(config):
        raise DibError(f"{until} needs {last.needs}")
    stages: list[Stage] = []
    for stage in reversed(candidates):
        is_read = any(stage.name in later.reads(config) for later in stages)
        is_nightly = stage.name not in ON_REQUEST and until not in ON_REQUEST
        is_on_the_way = is_nightly and (
            not until or last.follows_events or not stage.follows_events
        )
        if stage.applies(config) and (stage.name == until or is_read or is_on_the_way):
            stages.insert(0, stage)
    return stages


def planned(state: State, stages: Sequence[Stage], days: Sequence[date]) -> Run:
    """Return a run whose plan needs these days of these stages. It writes nothing."""
    run = state.new_run(days)
    wanted = {stage.name for stage in stages[:-1]} - set(ON_REQUEST) | {stages[-1].name}
    # An early stage also builds what the day's scores will need of it.
    run.plan.aim_at({"train", "score", *wanted}, days)
    # Between trainings, audits still look at the day before.
    if any(stage.uses_model for stage in stages):
        run.plan.aim_at(["features"], (day - timedelta(1) for day in days))
    return run


def require_rows(plan: Plan, day: date, stages: Sequence[Stage]) -> None:
    """Refuse a day for which the log lacks the rows that the last of the stages needs."""
    if stages[-1].follows_events and day not in plan.given.log_days:
        raise DibError(f"no rows are dated {day} in {plan.config.timezone}; {coverage(plan)}")
    if any(s.uses_model or s.is_daily for s in stages) and not plan.training_day(day):
        window = plan.config.train.window_days
        fix = (
            ". To split a single day's rows by share, add --set log.time=null; to train on all of "
            f"them, use `dib recommend --date {day + timedelta(1)}`"
        ) * (set(plan.given.log_days) == {day} and bool(plan.config.log.time))
        problem = f"nothing to train on in the {window} days before {day}"
        raise DibError(f"{problem}; {coverage(plan)}{fix}")


def coverage(plan: Plan) -> str:
    """Say which days the log has, for the end of an error message."""
    days = plan.given.log_days
    return f"the log covers {listed(days)}" if days else "the log has no rows"
