"""Upkeep: fewer files, and none that nothing needs."""

import time
from datetime import date

from pipelines import storage
from pipelines.config import Config
from pipelines.console import activity, say
from pipelines.errors import DibError
from pipelines.ledger import Ledger
from pipelines.nightly import STAGES
from pipelines.scratch import CHECKPOINTS, EXPORTS, folder_claim, own_folder
from pipelines.serving.keyed_features import SUFFIX
from pipelines.survey import open_warehouse, record_deaths
from pipelines.tables import Warehouse
from pipelines.train.preparation import READ

TABLES = (*(table for stage in STAGES for table in stage.writes), "runs", "trials", "comparisons")
HOUR = 3600
WEEK_HOURS = 168  # Delta forgets a replaced file after this long, so no vacuum can spare it longer


def maintain(config: Config, keep_hours: int = WEEK_HOURS) -> None:
    """Replaced versions of tables, and a killed run's checkpoints, stay for `keep_hours`."""
    warehouse = open_warehouse(config)
    ledger = Ledger(warehouse)
    if not warehouse.exists("runs"):
        raise DibError(f"{config.warehouse} has no tables")
    record_deaths(ledger)
    exports = remove_unused(warehouse, EXPORTS, hours=0)
    checkpoints = remove_unused(warehouse, CHECKPOINTS, keep_hours)
    say(f"Removed {exports} exports and {checkpoints} checkpoints")
    for table in (name for name in warehouse.tables() if name in TABLES or name.endswith(SUFFIX)):
        with activity(f"Compacting and vacuuming {table}", table=table):
            warehouse.compact(table)
            hours = max(keep_hours, hours_in_use(warehouse), hours_trained_on(ledger, table))
            if hours <= WEEK_HOURS:
                warehouse.vacuum(table, hours)
            else:
                say(f"  Not vacuumed: a job or the model in service read it {hours:.0f} hours ago")


def hours_in_use(warehouse: Warehouse) -> float:
    """How far back another run may be reading, with an hour for clocks that differ."""
    starts = [claim.since for claim in warehouse.claims.others() if claim.is_live]
    return (time.time() - min(starts)) / HOUR + 1 if starts else 0


def hours_trained_on(ledger: Ledger, table: str) -> float:
    """The version that the model in service learnt from stays readable."""
    model = ledger.in_service(date.max)
    if table not in READ or not model or model not in ledger.trained:
        return 0
    return (time.time() - ledger.trained[model].began.timestamp()) / HOUR


def remove_unused(warehouse: Warehouse, kind: str, hours: float) -> int:
    # A folder is claimed before it is made, so the folders are listed first.
    names = storage.names(warehouse.path(kind))
    in_use = set().union(*(claim.writes for claim in warehouse.claims.others() if claim.is_live))
    removed = 0
    for name in (name for name in names if folder_claim(kind, name) not in in_use):
        with own_folder(warehouse, kind, name) as folder:
            fs, path = storage.filesystem(folder)
            ages = (time.time() - fs.modified(file).timestamp() for file in fs.find(path))
            if not (hours and any(age < hours * HOUR for age in ages)):
                storage.remove(folder)
                removed += 1
    return removed
