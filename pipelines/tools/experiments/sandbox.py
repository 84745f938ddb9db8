"""Where an experiment builds what the warehouse lacks, so that it writes no production table."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame

from pipelines.engine.ledger import DROPPED
from pipelines.engine.lock_names import day_locks
from pipelines.engine.run import Run
from pipelines.engine.runner import build_needed, days_to_build
from pipelines.engine.stage import Stage
from pipelines.io.frames import on_days
from pipelines.io.scratch import scratch_folder
from pipelines.io.warehouse import Warehouse


class Sandbox(Warehouse):
    """A temporary warehouse that reads some tables from another, as they were when it was made."""

    def __init__(
        self, root: str, lender: Warehouse, borrowed: Collection[str], event_days: Collection[date]
    ) -> None:
        """`borrowed` tables are the lender's. If `events` is not one, its `event_days` still are,
        since the log may no longer have those."""
        self.lender, self.event_days = lender, event_days
        self.borrowed = {table: lender.version(table) for table in borrowed}
        self.events_version = lender.version("events")
        super().__init__(lender.spark, root)

    def path(self, *parts: str) -> str:
        return self.lender.path(*parts) if parts[0] in self.borrowed else super().path(*parts)

    def version(self, table: str) -> int:
        return self.borrowed[table] if table in self.borrowed else super().version(table)

    def read(self, table: str, version: int | None = None) -> DataFrame:
        if table in self.borrowed:
            return self.lender.read(table, self.borrowed[table])
        rows = super().read(table, version)
        if table != "events" or not self.event_days:
            return rows
        lent = self.lender.read(table, self.events_version).where(on_days(self.event_days))
        return rows.unionByName(lent, allowMissingColumns=True)

    def writing(self, table: str) -> AbstractContextManager[object]:
        assert table not in self.borrowed, f"{table} is a production table"
        return super().writing(table)


@contextmanager
def built_in_sandbox(run: Run, stages: Sequence[Stage]) -> Iterator[Run]:
    """Yield the run with all that its plan needs of `stages` built.

    A stage that the warehouse holds up to date is read there. Any other is built in a folder that
    is removed when the block ends.
    """
    production, ledger, needed = run.warehouse, run.ledger, run.plan.needed
    with scratch_folder(production) as folder:
        # No job may replace these days between the look at the ledger and the look at the tables.
        with production.locks.hold(reads=day_locks({s.name: needed[s.name] for s in stages})):
            ledger.refresh()
            stale = [
                stage for stage in stages if days_to_build(run, stage, needed[stage.name], False)
            ]
            borrowed = [table for stage in stages if stage not in stale for table in stage.writes]
            event_days = [day for day in needed["ingest"] if run.is_current("ingest", day)]
            sandbox = Sandbox(folder, production, borrowed, event_days)
        # From here on the ledger describes the sandbox, which gets a `runs` of its own.
        ledger.warehouse, ledger.version = sandbox, -1
        for stage in (stage for stage in stale if stage.name != "ingest"):
            ledger.assume(stage.name, ledger.records[stage.name], DROPPED)
        build_needed(private := replace(run, planned_at=ledger.latest), stages)
        yield private
