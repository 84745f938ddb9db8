"""dib against the hand-written pipeline, while a Delta log and a table of users grow.

Each side runs as a user starts it, in a process of its own. Both make lists for the window's
users from its items, and otherwise dib's settings are the default ones.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml
from deltalake import DeltaTable, write_deltalake

from benchmarks.scale import timed, timed_process
from benchmarks.skewed_log import LAST_DAY, write_log

DAYS = 30  # a default window, the first run's day, and the night's
FIRST_DAY = LAST_DAY - timedelta(1)
ROWS_A_USER, NEW_USERS = 6, 0.01
PEER_STAGES = ("ingest", "stats", "entities", "features", "train", "score", "recommend", "evaluate")
PEERS_TORCH = Path(__file__).parents[1] / ".pixi/peers-torch"  # FBGEMM needs it


@dataclass(frozen=True)
class GrowingLog:
    config: Path
    is_new_user: pc.Expression

    def receive(self, ages: range, joining: pc.Expression) -> None:
        """Append the days that are so many before the last, and the users who are `joining`."""
        folder = self.config.parent
        for age in ages:
            day = pq.read_table(sorted(folder.glob(f"log/{age}-*")))
            write_deltalake(folder / "delta_log", day, mode="append")
        joined = pq.read_table(folder / "user", filters=joining)
        write_deltalake(folder / "delta_users", joined, mode="append")

    def dib(self, command: str, day: date, *options: str) -> dict[str, float]:
        return timed(command, "--conf", self.config, "--date", day, *options)

    def peer(self, day: date, *stages: str, epochs: int = 1) -> dict[str, float]:
        paths = [PEERS_TORCH, Path(__file__).parents[1], os.environ.get("PYTHONPATH", "")]
        variables = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYSPARK_PYTHON": sys.executable,
        }
        arguments = "-m", "benchmarks.hand_written", self.config, day, epochs, *stages
        return timed_process(arguments, variables)


@contextmanager
def growing_log(rows: int, fields: int) -> Iterator[GrowingLog]:
    """Yield a log that has every day but the last, and a table of users that lacks the newest."""
    with tempfile.TemporaryDirectory() as folder:
        users = rows // ROWS_A_USER
        path = write_log(Path(folder), rows, fields, DAYS, users)
        config = yaml.safe_load(path.read_text())
        config = {key: config[key] for key in ("warehouse", "log", "dimensions", "fields")}
        config["log"]["path"], config["dimensions"][0]["path"] = "delta_log", "delta_users"
        config["recommend"] = {"new": []}  # as the peer does
        path.write_text(yaml.safe_dump(config))
        log = GrowingLog(path, pc.field("user_id") >= int((1 - NEW_USERS) * users))
        log.receive(range(DAYS - 1, 0, -1), ~log.is_new_user)
        yield log


def measure(rows: int, fields: int) -> dict[str, float]:
    """Time a first run and the next night. The peer trains for as many epochs as dib has."""
    with growing_log(rows, fields) as log:
        runs = {"dib_first": log.dib("run", FIRST_DAY)}
        models = DeltaTable(log.config.parent / "warehouse/models").to_pyarrow_table()
        epochs = len(json.loads(models["history"][0].as_py()))
        runs["peer_first"] = log.peer(FIRST_DAY, *PEER_STAGES, epochs=epochs)
        floor = log.peer(FIRST_DAY, "floor")
        log.receive(range(1), log.is_new_user)
        runs["dib_night"] = log.dib("run", LAST_DAY)
        runs["peer_night"] = log.peer(LAST_DAY, *PEER_STAGES)
        status = timed("status", "--conf", log.config)
    total = {name: run["seconds"] for name, run in runs.items()}
    return {
        **{f"{name}_{key}": value for name, run in runs.items() for key, value in run.items()},
        "epochs": epochs,
        "floor_seconds": floor["seconds"],
        "status_seconds": status["seconds"],
        "first_over_night": total["dib_first"] / total["dib_night"],
        "first_ratio": total["peer_first"] / total["dib_first"],
        "night_ratio": total["peer_night"] / total["dib_night"],
    }


def measure_features(rows: int, fields: int) -> dict[str, float]:
    """Time the features stage of a first run."""
    with growing_log(rows, fields) as log:
        ours, peer = (
            log.dib("features", FIRST_DAY),
            log.peer(FIRST_DAY, "ingest", "stats", "features"),
        )
    return compared(ours["features_seconds"], peer["features_seconds"])


def measure_lists(rows: int, fields: int) -> dict[str, float]:
    """Time the recommend stage of a first run, after one epoch of training."""
    with growing_log(rows, fields) as log:
        ours = log.dib("recommend", FIRST_DAY, "--set", "train.epochs=1")
        peer = log.peer(FIRST_DAY, *PEER_STAGES[:-1])
    return compared(ours["recommend_seconds"], peer["recommend_seconds"])


def compared(ours: float, peer: float) -> dict[str, float]:
    return {"dib_seconds": ours, "peer_seconds": peer, "ratio": peer / ours}
