"""What a run finds: the log, the dimensions, and what the warehouse holds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime

from pipelines import s3, secrets
from pipelines.config import Config
from pipelines.console import Report, activity
from pipelines.errors import DibError, describe
from pipelines.features.contents import index_dimensions
from pipelines.features.declared import check_ignored, declared_fields
from pipelines.features.dimensions import open_dimensions
from pipelines.fingerprint import ModelKey
from pipelines.ingest import job as ingest
from pipelines.ingest.index import LogIndex, index_log, list_log
from pipelines.ingest.retention import event_days
from pipelines.ledger import DROPPED, FAILED, INVALIDATED, Ledger
from pipelines.plan import Facts, Plan
from pipelines.scratch import scratch_folder
from pipelines.session import prepare, start_spark
from pipelines.stage import Job, Stage, claimed_days
from pipelines.tables import Warehouse
from pipelines.train.launcher import check_slots
from pipelines.train.registry import stored_models


@dataclass(frozen=True)
class Survey:
    warehouse: Warehouse
    index: LogIndex
    ledger: Ledger
    facts: Facts
    kept: Collection[date]  # days of `events` that the log can no longer give
    as_of: datetime  # of the ledger's latest row


@dataclass(frozen=True)
class Run(Survey):
    plan: Plan

    def is_current(self, name: str, day: date) -> bool:
        if name == "ingest" and day in self.kept:
            return True
        stage = self.plan.stages[name]
        return self.plan.has(stage, day) and self.ledger.is_fresh(
            name, day, self.plan.fingerprint(stage, day)
        )

    @contextmanager
    def job(self, stage: Stage, days: Mapping[date, str], report: Report) -> Iterator[Job]:
        config, places = self.plan.config, (self.warehouse, self.index, self.ledger)
        inputs = self.plan.inputs(stage, days)
        published = {name for name, day in self.plan.facts.published if day in days}
        with scratch_folder(self.warehouse) as scratch:
            yield Job(config, *places, days, inputs, report, scratch, self.is_current, published)


def open_warehouse(config: Config) -> Warehouse:
    s3.connect(config.spark, [config.warehouse])
    spark = start_spark(config.spark, config.train.workers, s3.locations(config))
    secrets.remember(dict(spark.sparkContext.getConf().getAll()))
    prepare(spark, config.timezone)
    return Warehouse(spark, config.warehouse)


@contextmanager
def surveying(
    config: Config,
    stages: Sequence[Stage],
    day: date,
    force: bool = False,
    is_dry: bool = False,
) -> Iterator[Survey]:
    """For running `stages` up to `day`, or `date.max` for no day in particular. What was learnt is
    stored if the block finds no fault."""
    # What can be refused without Spark is refused first.
    if day == date.max and not config.log.time:
        raise DibError("a log with no time has no days of its own; give the run's date as --to")
    check_ignored(config, declared_fields(config))
    s3.connect(config.spark, s3.locations(config))
    for stage in stages:
        stage.depends_on(config, ())
    files = list_log(config)

    with activity("Reading the log"):
        warehouse = open_warehouse(config)
        if not is_dry and any(stage.name == "train" for stage in stages):
            check_slots(warehouse.spark, config.train.workers)
        ledger = Ledger(warehouse, is_dry)
        try:
            index = index_log(warehouse, config, day, files)
            undated, columns = ingest.undated_parts(index), index.columns
            lookups = open_dimensions(warehouse.spark, config, columns) if columns else []
            dimensions = index_dimensions(config, lookups)
            forget_what_is_gone(ledger, stages)
            record_deaths(ledger)
            events, kept = event_days(index, ledger.days("ingest"), force)
            trained = {dated: built.fingerprint for dated, built in ledger.days("train").items()}
            facts = Facts(
                events, dimensions.on, trained, dict(ledger.pins), position=index.implied_position
            )
            yield Survey(warehouse, index, ledger, facts, kept, ledger.latest)
        except DibError as error:
            # A first attempt with a wrong config leaves no warehouse behind.
            if ledger.built and day != date.max:
                ledger.mark("ingest", [day], FAILED, error=describe(error))
            raise
        if not is_dry:
            ingest.reject_undated(warehouse, ledger, index, undated)
            index.save()
            dimensions.save()


def forget_what_is_gone(ledger: Ledger, stages: Sequence[Stage]) -> None:
    warehouse, models = ledger.warehouse, ledger.days("train")
    stored = stored_models(warehouse)
    keys = [ModelKey(day, built.fingerprint) for day, built in models.items()]
    ledger.mark("train", [key.day for key in keys if key not in stored], DROPPED)
    for stage in stages:
        if (days := ledger.days(stage.name)) and not all(map(warehouse.exists, stage.writes)):
            is_gone = not warehouse.exists(stage.writes[0])
            ledger.mark(stage.name, days, DROPPED if is_gone else INVALIDATED)


def record_deaths(ledger: Ledger) -> None:
    """A run that was killed, or lost Spark, could not say so, but it left its claims behind."""
    claims = ledger.warehouse.claims
    for claim in claims.others():
        if claim.is_live:
            continue
        for stage, days in claimed_days(claim.writes).items():
            built = ledger.days(stage)
            cut_off = [
                d for d in days if d not in built or built[d].ended.timestamp() < claim.since
            ]
            killed = f"process {claim.pid} on {claim.host} was killed, or lost touch"
            ledger.mark(stage, cut_off, FAILED, error=claim.error or killed)
        if not ledger.is_dry:
            claims.remove(claim)
