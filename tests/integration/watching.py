"""A warehouse as a consumer sees it, and `dib` as a scheduler starts it."""

import hashlib
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from deltalake import DeltaTable

from pipelines.state import STAGES
from tests.conftest import QUICK_SPARK

TABLES = [table for stage in STAGES for table in stage.writes if table != "outcomes"]
# These name the warehouse's folder, or count its commits.
INCIDENTAL = ["path", "config", "table_versions"]


def digest(content):
    return hashlib.sha256(content).hexdigest()


def days_of(folder):
    """A digest of each day's rows, to the last bit."""
    table = DeltaTable(folder).to_pyarrow_table()
    days = {}
    for row in table.drop_columns(set(INCIDENTAL) & set(table.column_names)).to_pylist():
        days.setdefault((folder.name, row["event_date"]), []).append(repr(sorted(row.items())))
    return {key: digest(repr(sorted(rows)).encode()) for key, rows in days.items()}


def contents(warehouse):
    files = (path for path in warehouse.glob("model_files/*/*") if path.suffix != ".draft")
    found = {(path.parent.name, path.name): digest(path.read_bytes()) for path in files}
    return found | {k: v for table in TABLES for k, v in days_of(warehouse / table).items()}


@contextmanager
def polling(warehouse):
    """Yields a list that gains `days_of` a table whenever that has a new commit."""
    seen, latest, errors, ended = [], {}, [], threading.Event()

    def poll():
        while not ended.wait(0.05):
            for table in TABLES:
                commits = len(list((warehouse / table).glob("_delta_log/[0-9]*.json")))
                if commits > latest.get(table, 0):
                    latest[table] = commits
                    try:
                        seen.append(days_of(warehouse / table))
                    except Exception as error:
                        errors.append(error)

    (thread := threading.Thread(target=poll)).start()
    try:
        yield seen
    finally:
        ended.set()
        thread.join()
    assert not errors


def start(*arguments, log):
    """`dib` in a process of its own, with JSON lines going to the file `log`."""
    quick = [
        part for key, value in QUICK_SPARK.items() for part in ("--set", f"spark.{key}={value}")
    ]
    command = [sys.executable, "-c", "from pipelines.cli import main; main()", *map(str, arguments)]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYSPARK_GATEWAY")}
    environment |= {"DIB_LOG_FORMAT": "json", "SPARK_LOCAL_IP": "127.0.0.1"}
    with log.open("w") as file:
        return subprocess.Popen(
            [*command, *quick],
            env=environment,
            stderr=file,
        )
