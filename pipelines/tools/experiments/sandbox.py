"""A temporary warehouse in which an experiment builds what production lacks.

An experiment thus never writes a production table.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame

from pipelines.engine.ledger import DROPPED
from pipelines.engine.lock_names import day_locks
from pipelines.engine.run import Run
from pipelines.engine.runner import build_needed, days_to_build
from pipelines.engine.stage import Stage
from pipelines.io.scratch import scratch_folder
from pipelines.io.warehouse import Warehouse


class Sandbox(Warehouse):
    """A temporary warehouse that reads some tables from another, as they were when it was made."""

    def __init__(
        self,
        root: str,
        lender: Warehouse,
        borrowed: Collection[str],
        lent_days: Mapping[str, Collection[date]],
    ) -> None:
        """Pin the current versions of the `borrowed` tables of `lender`, the real warehouse.

        Even if a table is not borrowed, its `lent_days` are still read from the lender, since the
        logs may no longer have those days.
        """
        self.lender, self.lent_days = lender, lent_days
        self.borrowed = {table: lender.version(table) for table in borrowed}
        self.lent_versions = {table: lender.version(table) for table in lent_days}
        super().__init__(lambda: lender.spark, root)

    def path(self, *parts: str) -> str:
        return self.lender.path(*parts) if parts[0] in self.borrowed else super().path(*parts)

    def version(self, table: str) -> int:
        return self.borrowed[table] if table in self.borrowed else super().version(table)

    def read_days(
        self, table: str, days: Collection[date], version: int | None = None
    ) -> DataFrame:
        """Read a borrowed table at its pinned version, and any other table from the sandbox.

        The sandbox's rows are combined with the lender's rows of `lent_days`.
        """
        if table in self.borrowed:
            return self.lender.read_days(table, days, self.borrowed[table])
        rows = super().read_days(table, days, version)
        if not (lent_days := set(days).intersection(self.lent_days.get(table, ()))):
            return rows
        lent_rows = self.lender.read_days(table, lent_days, self.lent_versions[table])
        return rows.unionByName(lent_rows, allowMissingColumns=True)

    def writing(self, table: str) -> AbstractContextManager[object]:
        assert table not in self.borrowed, f"{table} is a production table"
        return super().writing(table)


@contextmanager
def built_in_sandbox(run: Run, stages: Sequence[Stage]) -> Iterator[Run]:
    """Build in a sandbox what the run's plan needs of `stages`, and yield a run that reads it.

    A stage that is up to date in the production warehouse is read from there. Any other is built in
    a folder that is removed when the block ends.
    """
    production, ledger, needed = run.warehouse, run.ledger, run.plan.needed
    with scratch_folder(production) as folder:
        # No other run may replace these days between reading the ledger and pinning the tables.
        with production.locks.hold(reads=day_locks({s.name: needed[s.name] for s in stages})):
            ledger.refresh()
            stale = [
                stage for stage in stages if days_to_build(run, stage, needed[stage.name], False)
            ]
            borrowed = [table for stage in stages if stage not in stale for table in stage.writes]
            lent_days = {
                table: [day for day in needed[name] if run.is_current(name, day)]
                for name, table in (("ingest", "events"), ("outcomes", "outcomes"))
            }
            sandbox = Sandbox(folder, production, borrowed, lent_days)
        # From here on the ledger describes the sandbox, which gets a `runs` of its own.
        ledger.warehouse, ledger.version = sandbox, -1
        for stage in (stage for stage in stale if stage.name != "ingest"):
            dropped = ledger.records[stage.name].keys() - lent_days.get(stage.name, [])
            ledger.assume(stage.name, dropped, DROPPED)
        build_needed(sandbox_run := replace(run, planned_at=ledger.latest), stages)
        yield sandbox_run
