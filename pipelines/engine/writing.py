"""One stage's work on some days: build, audit, write, and record in `runs`."""

import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from datetime import date

from pipelines.engine.ledger import DROPPED, FAILED, INVALIDATED, SUCCEEDED, Row
from pipelines.engine.lock_names import whole_stage_lock
from pipelines.engine.run import Run
from pipelines.engine.stage import Output, Stage, Workspace
from pipelines.io.frames import on_days
from pipelines.io.locks import Lock
from pipelines.io.scratch import CACHE, checkpoint_folder, scratch_folder
from pipelines.runtime import storage
from pipelines.runtime.console import Report
from pipelines.runtime.days import listed
from pipelines.runtime.errors import DibError, describe

FAULTS_SHOWN = 4


def build_and_record(
    run: Run, stage: Stage, days: Sequence[date], report: Report, lock: Lock
) -> None:
    """The caller holds `lock` on the days. Days that are built together share the time equally."""
    plan, warehouse, started = run.plan, run.warehouse, time.monotonic()
    planned = {day: plan.fingerprint(stage, day) for day in days}
    own = {stage.name: planned} if stage.keeps_rows else {}
    inputs = run.inputs(planned, plan.inputs(stage, days) | own)
    try:
        with ExitStack() as folders:
            workspace = Workspace(
                warehouse.spark,
                folders.enter_context(scratch_folder(warehouse)),
                report,
                lambda name: folders.enter_context(checkpoint_folder(warehouse, name)),
                warehouse.path(CACHE),
            )
            output = stage.build(plan.config, inputs, workspace)
            if plan.config.audit.enabled:
                refuse_faults(stage, days, list(output.audit(run.history())))
            # If the run dies between the tables' commits and the ledger's, the old record must not
            # count. But a new model replaces no other, and published output is to stay.
            if not stage.trains and stage.name not in inputs.published:
                built = run.ledger.records[stage.name].keys() & days
                run.ledger.mark(stage.name, built, INVALIDATED)
            write(run, stage, days, output)
        rows = rows_for_ledger(run, stage, days, output)
        run.ledger.append([r | {"seconds": (time.monotonic() - started) / len(days)} for r in rows])
    except BaseException as error:
        seconds = (time.monotonic() - started) / len(days)
        try:
            run.ledger.mark(stage.name, days, FAILED, error=describe(error), seconds=seconds)
        except Exception:  # Spark is gone, so the next run records it from the lock
            lock.error = describe(error)
        raise


def refuse_faults(stage: Stage, days: Collection[date], faults: Sequence[str]) -> None:
    if faults:
        left = f"`{stage.writes[0]}` is left as it was" if stage.writes else "nothing is written"
        more = f"; and {len(faults) - FAULTS_SHOWN} more" * (len(faults) > FAULTS_SHOWN)
        raise DibError(
            f"the audit of {listed(days)} failed, so {left} (--set audit.enabled=false publishes "
            f"anyway): {'; '.join(faults[:FAULTS_SHOWN])}{more}"
        )


def write(run: Run, stage: Stage, days: Collection[date], output: Output) -> None:
    warehouse = run.warehouse
    for location, draft in output.files.items():
        storage.copy(draft, location)
    for table, rows in output.tables.items():
        if stage.may_retype and warehouse.retyped_columns(table, rows):
            with warehouse.locks.hold(writes=[whole_stage_lock(stage.name)]):
                run.ledger.mark(stage.name, run.ledger.records[stage.name], DROPPED)
                warehouse.replace_all(table, rows)
        else:
            warehouse.replace(table, rows, output.replaces or on_days(days))


def rows_for_ledger(run: Run, stage: Stage, days: Collection[date], output: Output) -> list[Row]:
    is_counted = all("rows_out" in outcome for outcome in output.outcomes.values())
    counts = {} if is_counted else run.warehouse.count_by_day(stage.writes[0], days)
    return [
        {
            "stage": stage.name,
            "event_date": day,
            "status": SUCCEEDED,
            "fingerprint": run.plan.fingerprint(stage, day),
            "basis": run.plan.basis(stage, day),
            "dimensions": run.plan.given.dimension_hashes(day),
            "tables": sorted(output.tables.keys() - stage.writes),
            "rows_out": counts.get(day),
        }
        | outcome
        for day, outcome in output.outcomes.items()
    ]
