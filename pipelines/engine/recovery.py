"""Noticing what `runs` does not know: deleted tables and models, and runs that were killed.

The findings are only assumed in the ledger. `save_findings` writes them.
"""

from collections.abc import Sequence

from pipelines.engine.ledger import DROPPED, FAILED, INVALIDATED, Ledger
from pipelines.engine.lock_names import locked_days
from pipelines.engine.serving import model_of, stored_models
from pipelines.engine.stage import Stage
from pipelines.io.locks import Lock


def notice_deletions(ledger: Ledger, stages: Sequence[Stage]) -> None:
    """Treat a day as not built if its model's files, or one of its tables, are gone."""
    warehouse = ledger.warehouse
    for stage in stages:
        records = ledger.records[stage.name]
        if stage.trains:
            stored = stored_models(warehouse.root)
            lost = [day for day, record in records.items() if model_of(record) not in stored]
            ledger.assume(stage.name, lost, DROPPED)
        tables = {day: {*stage.writes, *r.details["tables"]} for day, r in records.items()}
        gone = {name for name in set().union(*tables.values()) if not warehouse.exists(name)}
        status = DROPPED if gone.intersection(stage.writes[:1]) else INVALIDATED
        ledger.assume(stage.name, [day for day in records if tables[day] & gone], status)


def notice_deaths(ledger: Ledger) -> list[Lock]:
    """Count as failed the days that a dead run left locked and unbuilt, and return its locks.

    A run that was killed, or that lost Spark, could not record its own failure.
    """
    dead = [lock for lock in ledger.warehouse.locks.others() if not lock.is_live]
    for lock in dead:
        error = lock.error or f"process {lock.pid} on {lock.host} was killed, or lost touch"
        for stage, days in locked_days(lock.writes).items():
            built = {
                d for d, r in ledger.records[stage].items() if r.ended.timestamp() >= lock.since
            }
            ledger.assume(stage, sorted(set(days) - built), FAILED, error=error)
    return dead


def save_findings(ledger: Ledger, dead_locks: Sequence[Lock]) -> None:
    ledger.flush()
    for lock in dead_locks:
        ledger.warehouse.locks.remove(lock)
