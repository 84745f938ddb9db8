"""Statistics and features for many days: one backfill, against a nightly run for each day.

Both start from the same `events` and share one Spark session, which spares the nightly runs their
starts.
"""

import shutil
import sys
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path

from benchmarks.timing import in_turn
from benchmarks.wide_table import scratch_warehouse
from pipelines import nightly
from pipelines.config import load_config
from pipelines.runtime.days import days_between
from pipelines.tools.demo.simulate import simulate
from pipelines.tools.demo.world import World
from pipelines.tools.operations.backfill import backfill


def measure(days: int, rows: int) -> dict[str, float]:
    with scratch_warehouse() as scratch, redirect_stdout(sys.stderr):
        world, folder = World(rows=rows, days=days), Path(scratch.root)
        path = simulate(scratch.spark, world, folder)
        first, last = world.last_day - timedelta(days - 1), world.last_day
        backfill(load_config(path), first, last, "ingest")
        shutil.copytree(folder / "warehouse", folder / "nights")

        def ours() -> None:
            backfill(load_config(path), first, last, "features")

        def peer() -> None:
            for day in days_between(first, last):
                nightly.run(load_config(path, ["warehouse=nights"]), day, "features")

        return in_turn(ours, peer, rounds=1)
