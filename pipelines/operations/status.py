"""Each day by stage. Writes nothing."""

from datetime import date
from typing import NamedTuple

from rich import box
from rich.table import Table

from pipelines.config import Config
from pipelines.errors import DibError
from pipelines.nightly import STAGES
from pipelines.operations.states import State, explained, state_of
from pipelines.plan import Plan
from pipelines.stage import claimed_days, days_between
from pipelines.survey import Run, surveying

DAYS_UNASKED = 14
STYLES = {"ok": "green", "missing": "dim", "stale": "yellow", "failed": "red", "running": "cyan"}


class Status(NamedTuple):
    states: dict[str, dict[date, State]]  # by stage
    models: dict[date, str]  # for each day, the model whose output is published, if any

    def table(self) -> Table:
        table = Table("date", *self.states, "published by", box=box.MARKDOWN)
        for day, model in self.models.items():
            words = (days[day].word if day in days else "" for days in self.states.values())
            table.add_row(str(day), *(w and f"[{STYLES[w]}]{w}[/]" for w in words), model)
        return table

    def reasons(self) -> list[str]:
        return [
            line
            for stage in STAGES
            for line in explained(
                stage, ((day, s) for day, s in self.states.get(stage.name, {}).items() if s.why)
            )
        ]


def status(config: Config, first: date | None, last: date | None) -> Status:
    """By default, of the last days that the log or the warehouse has."""
    if first and last:
        days_between(first, last)
    stages = [stage for stage in STAGES if stage.applies(config)]
    with surveying(config, stages, last or date.max, is_dry=True) as survey:
        ledger = survey.ledger
        known = {*survey.facts.events, *(day for _, day in [*ledger.built, *ledger.errors])}
    if not known:
        raise DibError("the log and the warehouse have no rows")
    if first:
        days = days_between(first, last or max(*known, first))
    else:
        days = sorted(day for day in known if day <= (last or date.max))[-DAYS_UNASKED:]
    # Each day is judged as a run of that day alone would judge it.
    run = Run(**vars(survey), plan=Plan(STAGES, config, survey.facts, []))

    states: dict[str, dict[date, State]] = {}
    for stage in stages:
        found = ((day, state_of(run, stage, day)) for day in days if day in known)
        states[stage.name] = {day: state for day, state in found if state}
    for claim in survey.warehouse.claims.others():
        for name, claimed in claimed_days(claim.writes if claim.is_live else ()).items():
            running = State("running", f"process {claim.pid} on {claim.host}")
            states.get(name, {}).update(dict.fromkeys(set(claimed) & set(days), running))
    models = {day: model.model_id for day, model in ledger.serving().items()}
    return Status(states, {day: models.get(day, "") for day in days})
