"""What a run finds before it plans: the log, the dimensions, and what the warehouse holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from importlib import import_module

from pyspark.sql import SparkSession

from pipelines.config import Config
from pipelines.engine.ledger import FAILED, SUCCEEDED, Ledger
from pipelines.engine.plan import Plan, PlanInputs
from pipelines.engine.recovery import notice_deaths, notice_deletions, save_findings
from pipelines.engine.run import Run
from pipelines.engine.serving import Models
from pipelines.engine.stage import Stage
from pipelines.io.locks import Lock
from pipelines.io.scratch import require_shared
from pipelines.io.warehouse import open_warehouse
from pipelines.runtime import s3
from pipelines.runtime.console import activity, say
from pipelines.runtime.errors import DibError, describe
from pipelines.stages import SUMMARIES
from pipelines.stages.features.contents import Contents, index_dimensions
from pipelines.stages.features.declared import check_ignored, declared_fields
from pipelines.stages.ingest.index import LogIndex, index_log, list_log
from pipelines.stages.ingest.parts import Part
from pipelines.stages.ingest.rejected import rejected_rows, undated_outcome, undated_rows_condition
from pipelines.stages.ingest.retention import event_days, rows_by_day
from pipelines.stages.ingest.undated import undated_parts
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.outcomes.logs import OutcomeLogs, index_outcome_logs
from pipelines.stages.recommend.item_rules import check_rules
from pipelines.stages.train.launcher import check_slots

STAGES: list[Stage] = [import_module(f"pipelines.stages.{name}.stage").STAGE for name in SUMMARIES]


@dataclass(frozen=True)
class State:
    config: Config  # with `log.position` filled in, if the order of a list of items stands for it
    models: Models
    index: LogIndex
    plan_inputs: PlanInputs
    # What was found on the way, for `save` to write.
    dimensions: Contents
    outcome_logs: OutcomeLogs
    undated: Sequence[Part]
    dead_locks: Sequence[Lock]

    def new_run(self, days: Iterable[date] = ()) -> Run:
        """Return a run for these days, whose plan needs nothing yet."""
        plan = Plan(STAGES, self.config, self.plan_inputs, days)
        indexes = self.index, self.dimensions, self.outcome_logs
        return Run(plan, self.models, *indexes, self.models.ledger.latest)

    def save(self) -> None:
        """Write what was found: deletions, deaths, rows with no time, and the files' contents."""
        ledger, warehouse = self.models.ledger, self.models.ledger.warehouse
        warehouse.register(warehouse.tables() if warehouse.catalog else ())
        save_findings(ledger, self.dead_locks)
        if self.undated or (any(self.index.scanned.values()) and warehouse.exists("rejected")):
            rows = rejected_rows(warehouse.spark, self.index, self.undated)
            warehouse.replace(
                "rejected", rows.where(where := undated_rows_condition(self.index)), where
            )
        if count := sum(part.bad for part in self.undated):
            outcome = undated_outcome(self.undated, self.config.log)
            ledger.append([outcome | {"stage": "ingest", "event_date": None, "status": SUCCEEDED}])
            say(f"{count:,} rows have no readable time; see the table `rejected`")
        self.index.save()
        self.dimensions.save()
        self.outcome_logs.save()


def open_models(config: Config, starts_spark: bool = True) -> Models:
    """Read the warehouse's `runs`. Without `starts_spark`, Spark starts only when it is used."""
    publishing = [stage.name for stage in STAGES if stage.publishes]
    return Models(Ledger(open_warehouse(config, starts_spark)), "train", publishing)


def load_state(
    config: Config,
    stages: Sequence[Stage],
    day: date,
    force: bool = False,
    trains: bool = False,
    starts_spark: bool = True,
) -> State:
    """Find what there is, for running `stages` up to `day`, and write nothing.

    `date.max` stands for no day in particular. A run that `trains` needs a task slot for each rank.
    """
    # What can be refused without Spark is refused first.
    if day == date.max and not config.log.time:
        raise DibError("a log with no time has no days of its own; give the run's date as --to")
    check_ignored(config, declared_fields(config))
    s3.connect(config.spark, config.locations)
    open_warehouse(config, starts_spark=False)
    for stage in stages:
        stage.depends_on(config, ())
    files = list_log(config)
    with activity("Reading the log"):
        models = open_models(config, starts_spark)
        ledger, warehouse = models.ledger, models.ledger.warehouse
        if trains:
            check_slots(warehouse.spark, config.train.workers)
        index = index_log(lambda: warehouse.spark, config, day, files, warehouse.exists("rejected"))
        undated, dimensions = undated_parts(index), Contents()
        if index.columns:
            dimensions = index_dimensions(lambda: warehouse.spark, config, index.columns)
            outcomes.check_columns(config, index.columns)
            if starts_spark and any(stage.name == "recommend" for stage in stages):
                check_rules(warehouse.spark, config, index.columns)
        outcome_logs = index_outcome_logs(lambda: warehouse.spark, config, day)
        notice_deletions(ledger, STAGES)
        log_days, rotated = event_days(index, ledger.records["ingest"], force)
    if index.implied_position and not config.log.position:
        log = config.log.model_copy(update={"position": index.implied_position})
        config = config.model_copy(update={"log": log})
    given = PlanInputs(
        log_days=log_days,
        rotated_days=rotated,
        dimension_hashes=partial(dimensions.on, {} if force else dict(ledger.records["features"])),
        trained=models.latest_trained(),
        rollbacks=models.rollbacks(),
        log_rows=rows_by_day(index, ledger.records["ingest"], rotated) if config.log.time else {},
        held_back=models.held_back(),
        contents={"outcomes": partial(outcome_logs.hashes, dict(ledger.records["outcomes"]))},
    )
    dead_locks = notice_deaths(ledger)
    return State(config, models, index, given, dimensions, outcome_logs, undated, dead_locks)


@contextmanager
def preparing_to_write(
    config: Config, stages: Sequence[Stage], day: date, force: bool = False
) -> Iterator[State]:
    """Load the state for a block that plans a run. Save it afterwards, or record the failure.

    A failure is not recorded if that would have to start Spark, or to create the warehouse.
    """
    try:
        yield (state := load_state(config, stages, day, force, any(s.trains for s in stages)))
    except DibError as error:
        if SparkSession.getActiveSession() and (ledger := open_models(config).ledger).rows:
            ledger.mark("ingest", [day], FAILED, error=describe(error))
        raise
    require_shared(state.models.ledger.warehouse)
    state.save()
