"""`dib maintain`: compacts the tables, and removes files that nothing needs."""

import time
from datetime import date

from pipelines.config import Config
from pipelines.engine.recovery import notice_deaths, save_findings
from pipelines.engine.serving import Models
from pipelines.io.scratch import CACHE, CHECKPOINTS, EXPORTS, folder_lock_name, locked_folder
from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage
from pipelines.runtime.console import activity, say
from pipelines.runtime.errors import DibError
from pipelines.stages.entities.key_tables import SUFFIX
from pipelines.stages.features.snapshots import BASES
from pipelines.stages.recommend.stage import FALLBACK
from pipelines.stages.train.preparation import READ
from pipelines.state import STAGES, open_models
from pipelines.tools.operations.expiry import expire

TABLES = {FALLBACK, "runs", "trials", "comparisons"}.union(*(stage.writes for stage in STAGES))
HOUR = 3600
WEEK_HOURS = 168  # Delta forgets a replaced file after this long, so no vacuum can spare it longer


def maintain(config: Config, keep_hours: int = WEEK_HOURS) -> None:
    """Record runs that died, apply `keep_days`, remove unused scratch folders, and compact and
    vacuum the tables.

    Replaced versions of tables, and a killed run's checkpoints, stay for `keep_hours`. Versions
    that a live run or the model in service has read stay too.
    """
    models = open_models(config)
    warehouse = models.ledger.warehouse
    if not warehouse.exists("runs"):
        raise DibError(f"{config.warehouse} has no tables")
    save_findings(models.ledger, notice_deaths(models.ledger))
    expire(config, models)
    exports = remove_unused(warehouse, EXPORTS, hours=0)
    checkpoints = remove_unused(warehouse, CHECKPOINTS, keep_hours)
    say(f"Removed {exports} exports and {checkpoints} checkpoints")
    if not hours_in_use(warehouse):  # a base that is in use is replaced every few days
        for name in storage.names(warehouse.path(CACHE, BASES)):
            remove_unused(warehouse, f"{CACHE}/{BASES}/{name}", WEEK_HOURS)
    for table in own_tables(warehouse):
        with activity(f"Compacting and vacuuming {table}", table=table):
            warehouse.compact(table)
            hours = max(keep_hours, hours_in_use(warehouse), hours_trained_on(models, table))
            if hours <= WEEK_HOURS:
                warehouse.vacuum(table, hours)
            else:
                say(f"  Not vacuumed: a job or the model in service read it {hours:.0f} hours ago")


def own_tables(warehouse: Warehouse) -> list[str]:
    """Return the warehouse's tables, except any that somebody else keeps in its folder."""
    return [name for name in warehouse.tables() if name in TABLES or name.endswith(SUFFIX)]


def hours_in_use(warehouse: Warehouse) -> float:
    """Return the age in hours of the oldest live lock of another run, or 0 if there is none.

    That run may still be reading table versions of that age. An hour is added for clocks that
    differ.
    """
    starts = [lock.since for lock in warehouse.locks.others() if lock.is_live]
    return (time.time() - min(starts)) / HOUR + 1 if starts else 0


def hours_trained_on(models: Models, table: str) -> float:
    """Return how many hours ago the model in service read the table, or 0 if it did not.

    The version that it read must not be vacuumed.
    """
    if table not in READ or not (model := models.in_service(date.max)):
        return 0
    training = models.trainings()[model]
    return (time.time() - training["recorded_at"].timestamp() + training["seconds"]) / HOUR


def remove_unused(warehouse: Warehouse, kind: str, hours: float) -> int:
    """Remove the scratch folders of `kind` that no live run has locked, and return their number.

    A folder stays if one of its files changed within the last `hours`.
    """
    # A run locks a folder before making it, so the folders are listed before the locks are read.
    names = storage.names(warehouse.path(kind))
    in_use = set().union(*(lock.writes for lock in warehouse.locks.others() if lock.is_live))
    removed = 0
    for name in (name for name in names if folder_lock_name(kind, name) not in in_use):
        with locked_folder(warehouse, kind, name) as folder:
            fs, path = storage.filesystem(folder)
            ages = (time.time() - fs.modified(file).timestamp() for file in fs.find(path))
            if not (hours and any(age < hours * HOUR for age in ages)):
                storage.remove(folder)
                removed += 1
    return removed
