"""`dib status`: shows the state of each stage on each day. It writes nothing."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple

from rich import box
from rich.table import Table

from pipelines.config import Config
from pipelines.engine.lock_names import locked_days
from pipelines.runtime.days import days_between
from pipelines.runtime.errors import DibError
from pipelines.stages import ON_REQUEST
from pipelines.state import STAGES, load_state
from pipelines.tools.operations.states import DayState, explained, state_of

DEFAULT_DAYS = 14
STYLES = {"ok": "green", "missing": "dim", "stale": "yellow", "failed": "red", "running": "cyan"}


class Status(NamedTuple):
    """The state of each stage on each day, and the model that published each day."""

    states: dict[str, dict[date, DayState]]  # by stage
    models: dict[date, str]  # for each day, the model whose output is published, if any

    def table(self) -> Table:
        """Return a console table with a row for each day and a column for each stage."""
        table = Table("date", *self.states, "published by", box=box.MARKDOWN)
        for day, model in self.models.items():
            words = (days[day].word if day in days else "" for days in self.states.values())
            table.add_row(str(day), *(w and f"[{STYLES[w]}]{w}[/]" for w in words), model)
        return table

    def reasons(self) -> list[str]:
        """Return lines that explain the days that are stale, failed or running."""
        return [
            line
            for stage in STAGES
            for line in explained(
                stage, ((day, s) for day, s in self.states.get(stage.name, {}).items() if s.why)
            )
        ]


def status(config: Config, first: date | None, last: date | None) -> Status:
    """Return the state of each stage on the days from `first` to `last`, both included.

    Without `first`, it covers the last `DEFAULT_DAYS` days that the log or the warehouse has. A day
    that another live run has locked for writing is shown as running.
    """
    if first and last:
        days_between(first, last)
    stages = [stage for stage in STAGES if stage.applies(config)]
    # Each day is judged as a run of that day alone would judge it.
    loaded = load_state(config, stages, last or date.max, starts_spark=False)
    run = loaded.new_run()
    attempted = {(row["stage"], row["event_date"]) for row in run.ledger.rows if row["event_date"]}
    known_days = {*run.plan.given.log_days, *(day for _, day in attempted)}
    if not known_days:
        raise DibError("the log and the warehouse have no rows")
    if first:
        days = days_between(first, last or max(*known_days, first))
    else:
        days = sorted(day for day in known_days if day <= (last or date.max))[-DEFAULT_DAYS:]

    # An export takes the model in service, whatever its own day would train.
    in_service = {day: model for day in days if (model := run.models.in_service(day))}
    plan_inputs = replace(loaded.plan_inputs, fixed_models=in_service)
    on_request = replace(loaded, plan_inputs=plan_inputs).new_run()

    states: dict[str, dict[date, DayState]] = {}
    for stage in stages:
        is_nightly = stage.name not in ON_REQUEST
        shown = (
            d for d in days if d in known_days and (is_nightly or (stage.name, d) in attempted)
        )
        by_day = {
            day: state
            for day in shown
            if (state := state_of(run if is_nightly else on_request, stage, day))
        }
        if by_day or is_nightly:
            states[stage.name] = by_day
    for lock in run.warehouse.locks.others():
        for name, locked in locked_days(lock.writes if lock.is_live else ()).items():
            running = DayState("running", f"process {lock.pid} on {lock.host}")
            states.get(name, {}).update(dict.fromkeys(set(locked) & set(days), running))
    models = {day: model.model_id for day, model in run.models.serving().items()}
    return Status(states, {day: models.get(day, "") for day in days})
