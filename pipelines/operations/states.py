"""Whether a day of a stage is up to date, and if not, why."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from pipelines.ledger import Built
from pipelines.stage import Stage, stretches
from pipelines.survey import Run


class State(NamedTuple):
    word: str  # ok, missing, stale, failed or running
    why: str = ""


def state_of(run: Run, stage: Stage, day: date) -> State | None:
    """None where there is nothing to build."""
    if run.is_current(stage.name, day):
        return State("ok")
    if error := run.ledger.errors.get((stage.name, day)):
        return State("failed", error)
    if not run.plan.has(stage, day):
        return None
    if built := run.ledger.built.get((stage.name, day)):
        return State("stale", why_stale(run, stage, day, built))
    return State("missing")


def why_stale(run: Run, stage: Stage, day: date, built: Built) -> str:
    if built.fingerprint == run.plan.fingerprint(stage, day):
        return "a rebuild was begun and not finished"
    if not built.basis:
        return "its settings or inputs changed"
    basis, inputs = run.plan.basis(stage, day), run.plan.inputs(stage, [day])

    def has_changed(name: str, other: date) -> bool:
        return not run.is_current(name, other) or run.ledger.built[name, other].ended > built.ended

    if basis["settings"] != built.basis.get("settings"):
        return f"{stage.settings} changed"
    for name in {**basis, **built.basis}:
        if basis.get(name) == built.basis.get(name):
            continue
        if name == "train":
            return "the model to start from changed" if stage.name == name else "its model changed"
        days = [other for other in inputs.get(name, ()) if has_changed(name, other)]
        return f"{name} changed" + (f" on {stretches(days)}" if days else "")
    return "the log's rows changed"


def explained(stage: Stage, states: Iterable[tuple[date, State]]) -> list[str]:
    """A line for each state, with its days."""
    days = defaultdict(list)
    for day, state in states:
        days[state].append(day)
    return [
        f"{stage.name} {stretches(own)}: {', '.join(filter(None, state))}"
        for state, own in days.items()
    ]
