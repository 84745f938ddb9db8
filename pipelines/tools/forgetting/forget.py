"""Erase users from all that the warehouse holds, and keep them out of later runs.

Each step can be repeated, and needs only what later steps remove. So if a run is cut off, running
it again with the same ids completes it.
"""

from collections.abc import Collection, Iterable
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from safetensors.numpy import load, save

from dib_model.batch import ITEM, ITEM_ID
from dib_serving.kinds.base import hashed
from dib_serving.scorer import MANIFEST
from pipelines import tracking
from pipelines.config import Config
from pipelines.engine.ledger import Ledger
from pipelines.engine.recovery import notice_deaths, save_findings
from pipelines.io.erasing import blank_matching, delete_matching, erase_history
from pipelines.io.forgotten import FOLDER, Forgotten, add_forgotten
from pipelines.io.locks import EVERYTHING
from pipelines.io.scratch import CACHE, CHECKPOINTS, EXPORTS
from pipelines.io.warehouse import Warehouse, open_warehouse
from pipelines.runtime import storage
from pipelines.runtime.console import activity, say
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest.entries import blank_examples
from pipelines.stages.ingest.index import Cache
from pipelines.tools.forgetting.models import Hashes, erase_values, fields_of
from pipelines.tools.forgetting.users import as_stored
from pipelines.tools.operations.maintain import own_tables

PENDING = f"{FOLDER}/pending.safetensors"
TEXT_COLUMNS = {"rejected": "raw", "runs": "error"}  # these may quote a row of the log
WHOLE_WITH = {"model_files": "model.json", "serving": MANIFEST}


def forget(config: Config, users: Iterable[object]) -> int:
    """Erase the users, and return how many of them the tables had. It waits for any other run."""
    ids, warehouse = as_stored(users), open_warehouse(config)
    if not config.log.user:
        raise DibError("the config has no log.user, so the warehouse knows no users")
    if not warehouse.exists("runs"):
        raise DibError(f"{config.warehouse} has no tables")
    ledger = Ledger(warehouse)
    with warehouse.locks.hold(writes=[EVERYTHING]):
        forgotten = add_forgotten(warehouse.root, ids)
        ledger.refresh()
        save_findings(ledger, notice_deaths(ledger))
        with activity("Erasing from models and exports"):
            folders = whole_folders(warehouse)
            hashes = with_pending(warehouse, hashes_to_erase(warehouse, forgotten, ids, folders))
            changed = sum(erase_values(folder, hashes) for folder in folders)
        found = erase_from_tables(warehouse, forgotten, ids)
        clear_working_files(warehouse, forgotten)
        tracking.rewrite_exports(config, partial(erase_values, hashes=hashes))
        storage.remove(warehouse.path(PENDING))
    say(f"Forgot {len(ids):,} users: {found:,} had rows, and {changed} models or exports changed")
    return found


def whole_folders(warehouse: Warehouse) -> list[str]:
    """Return the folder of each model and export. What killed runs have left of one is removed."""
    folders = []
    for kind, mark in WHOLE_WITH.items():
        for folder in (warehouse.path(kind, name) for name in storage.names(warehouse.path(kind))):
            names = storage.names(folder)
            for name in (name for name in names if mark not in names or name.endswith(".draft")):
                storage.remove(f"{folder}/{name}")
            folders += [folder] * (mark in names)
    return folders


def hashes_to_erase(
    warehouse: Warehouse, forgotten: Forgotten, ids: Collection[str], folders: Iterable[str]
) -> Hashes:
    """Return the hashes of the ids, and of each value that only these users' rows have.

    Those are such as a cross of the user with another field, or the id of their device.
    """
    hashes = {"user_id": hashed(pa.array(ids, pa.string()))[0]}
    if not warehouse.exists("features"):
        return hashes
    entities = {name: e for folder in folders for name, e in fields_of(folder).items()}
    rows = warehouse.read("features")
    texts = (name for name, data_type in rows.dtypes if data_type == "string")
    names = [name for name in texts if entities.get(name, ITEM) not in (ITEM, ITEM_ID)]

    def values(rows: DataFrame) -> DataFrame:
        pairs = (F.struct(F.lit(n).alias("field"), F.xxhash64(n).alias("hash")) for n in names)
        return rows.select(F.inline(F.array(*pairs)))

    if names:
        theirs = values(forgotten.among(rows, "user_id")).distinct()
        others = values(forgotten.without(rows, "user_id")).join(theirs, theirs.columns, "semi")
        own = theirs.subtract(others).toArrow().to_pandas()
        for name, found in own.groupby("field").hash:
            hashes[name] = np.union1d(found, hashes.get(name, found))
    return hashes


def with_pending(warehouse: Warehouse, hashes: Hashes) -> Hashes:
    """Add the hashes of an attempt that failed, and keep all until this one has succeeded.

    The rows that they came from may be gone by the next attempt.
    """
    location = warehouse.path(PENDING)
    pending = load(storage.read(location)) if storage.exists(location) else {}
    both = pending | {n: np.union1d(new, pending.get(n, new)) for n, new in hashes.items()}
    storage.write(location, save(both))
    return both


def erase_from_tables(warehouse: Warehouse, forgotten: Forgotten, ids: Collection[str]) -> int:
    """Erase all forgotten users from each table. Return how many of `ids` had rows."""
    found: set[str] = set()
    # An outcome is found by its impression, so that must still be there.
    for table in sorted(own_tables(warehouse), key=lambda table: table != "outcomes"):
        rows = warehouse.read(table)
        if "user_id" not in rows.columns and table not in ("outcomes", *TEXT_COLUMNS):
            continue
        with activity(f"Erasing from {table}", table=table):
            if table == "outcomes":
                events = forgotten.among(warehouse.read("events"), "user_id")
                keys = events.select(F.col("event_date").alias("shown_date"), "event_id")
                delete_matching(warehouse, table, keys.distinct())
            elif table in TEXT_COLUMNS:
                mentions = forgotten.mentions(rows, TEXT_COLUMNS[table])
                if table == "runs" and not mentions.isEmpty():  # a report quotes failures
                    storage.remove(warehouse.path("reports"))
                blank_matching(warehouse, table, mentions)
            else:
                users = forgotten.among(rows.select("user_id").distinct(), "user_id").toArrow()
                found.update(users["user_id"].to_pylist())
                delete_matching(warehouse, table, warehouse.spark.createDataFrame(users))
            erase_history(warehouse, table)
    return len(found.intersection(ids))


def clear_working_files(warehouse: Warehouse, forgotten: Forgotten) -> None:
    """Remove scratch folders and caches. The log's index stays, or the whole log would be read."""
    for folder in (EXPORTS, CHECKPOINTS):
        storage.remove(warehouse.path(folder))
    for name in storage.names(warehouse.path(CACHE)):
        location = warehouse.path(CACHE, name)
        if not name.endswith(".json"):
            storage.remove(location)
        elif entries := Cache.model_validate_json(storage.read(location)).entries:
            blank_examples(warehouse.spark, entries.values(), forgotten)
            storage.write(location, Cache(entries=entries).model_dump_json().encode())
