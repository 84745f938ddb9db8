"""Tells whether a day of a stage is up to date, and if it is not, why."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from pipelines.engine.ledger import Record
from pipelines.engine.run import Run
from pipelines.engine.stage import Stage
from pipelines.runtime.days import stretches


class DayState(NamedTuple):
    """The state of one day of one stage, with the reason for it if there is one."""

    word: str  # ok, missing, stale, failed or running
    why: str = ""


def state_of(run: Run, stage: Stage, day: date) -> DayState | None:
    """Return whether the stage's day is ok, failed, stale or missing.

    Return None if the stage has nothing to build for that day.
    """
    if run.is_current(stage.name, day):
        return DayState("ok")
    if error := run.ledger.errors.get((stage.name, day)):
        return DayState("failed", error)
    if not run.plan.has(stage, day):
        return None
    if built := run.ledger.records[stage.name].get(day):
        return DayState("stale", why_stale(run, stage, day, built))
    return DayState("missing")


def why_stale(run: Run, stage: Stage, day: date, built: Record) -> str:
    """Name the setting or input that has changed since the day was built, as `built` records."""
    if built.fingerprint == run.plan.fingerprint(stage, day):
        return "a rebuild was begun and not finished"
    basis, inputs = run.plan.basis(stage, day), run.plan.inputs(stage, [day])

    def has_changed(name: str, input_day: date) -> bool:
        return (
            not run.is_current(name, input_day)
            or run.ledger.records[name][input_day].ended > built.ended
        )

    if basis["settings"] != built.basis.get("settings"):
        return f"{stage.settings_name} changed"
    built = built._replace(basis={"version": "1"} | built.basis)  # which the release left unsaid
    for name in {**basis, **built.basis}:
        if basis.get(name) == built.basis.get(name):
            continue
        if name == "version":
            return "an upgrade changed how it is computed"
        if name == run.plan.trainer.name:
            return "the model to start from changed" if stage.name == name else "its model changed"
        days = [input_day for input_day in inputs.get(name, ()) if has_changed(name, input_day)]
        return f"{name} changed" + (f" on {stretches(days)}" if days else "")
    return "the log's rows changed"


def explained(stage: Stage, states: Iterable[tuple[date, DayState]]) -> list[str]:
    """Return a line for each distinct state of the stage, naming the days that are in it."""
    days = defaultdict(list)
    for day, state in states:
        days[state].append(day)
    return [
        f"{stage.name} {stretches(state_days)}: {', '.join(filter(None, state))}"
        for state, state_days in days.items()
    ]
