"""`dib run` as a user starts it, from files to metrics, with its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import psutil
import pyarrow.compute as pc
from deltalake import DeltaTable

from benchmarks.skewed_log import LAST_DAY, write_log
from pipelines.stages.train.store import load_encoder, weights_files

SAMPLE_SECONDS = 1
DAYS = 8
USERS_SEEN_A_ROW = 0.52  # in a window of `skewed_log`, if its table has two users for each row


def measure(
    sizes: Sequence[int], fields: int, users_a_row: float, overrides: Sequence[str]
) -> dict[str, float]:
    """`ratio` is the last size's time over the first's."""
    results: dict[str, float] = {}
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            config = write_log(Path(folder), rows, fields, DAYS, int(users_a_row * rows))
            options = (f"--set={override}" for override in overrides)
            found = timed("run", "--conf", config, "--date", LAST_DAY, *options)
            (model,) = map(str, Path(folder).glob("warehouse/model_files/*"))
            found["embedded_users"] = len(load_encoder(model).values[0])
            found["table_shards"] = len(weights_files(model))
        results |= {f"{rows}_rows_{name}": value for name, value in found.items()}
    first, last = (results[f"{rows}_rows_seconds"] for rows in (sizes[0], sizes[-1]))
    return results | {"ratio": last / first}


def measure_lists(users: int, items: int, fields: int) -> dict[str, float]:
    """Time `dib recommend` for about this many users, with every item of a table as a candidate."""
    with tempfile.TemporaryDirectory() as folder:
        rows = int(users / USERS_SEEN_A_ROW)
        config = write_log(Path(folder), rows, fields, DAYS, 2 * rows, items)
        every_item = "recommend.candidates={path: item, item: item_id}"
        found = timed(
            "recommend",
            "--conf",
            config,
            "--date",
            LAST_DAY,
            "--set",
            every_item,
            "--set=recommend.new=[]",
        )
        lists = DeltaTable(f"{folder}/warehouse/recommendations").to_pyarrow_dataset()
        return found | {"users": lists.count_rows(pc.field("rank") == 1)}


def measure_history(rows_a_day: int, lengths: Sequence[int]) -> dict[str, float]:
    """Time the night's run of one growing warehouse, when it has each of `lengths` days.

    The windows are the default ones. Each timed night trains one epoch on its whole window and
    makes no lists, so the days between need no models.
    """
    settings = "recommend.k=0", "train.full_every_days=1", "train.workers=1"
    results: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        days = max(lengths)
        config = write_log(Path(folder), rows_a_day * days, 10, days, users=5 * rows_a_day)
        given = ["--conf", config, *(f"--set={setting}" for setting in settings)]
        waiting, log = (config.parent / "log").rename(f"{folder}/waiting"), config.parent / "log"
        log.mkdir()

        def receive(length: int) -> date:
            """Deliver the log's first days, and return the last of them."""
            for age in range(days - length, days):
                for file in waiting.glob(f"{age}-*"):
                    file.rename(log / file.name)
            return LAST_DAY - timedelta(days - length)

        for length in sorted(lengths):
            first = LAST_DAY - timedelta(days - 1)
            timed(
                "backfill", *given, "--from", first, "--to", receive(length - 1), "--until=features"
            )
            night = timed("run", *given, "--date", receive(length))
            results[f"after_{length}_days_seconds"] = night["seconds"]
    shortest, *_, longest = results.values()
    return results | {"ratio": longest / shortest}


def timed(*arguments: object) -> dict[str, float]:
    """Run the command `dib` with these arguments."""
    command = "-c", "from pipelines.cli import main; main()", *arguments
    return timed_process(command, {"DIB_LOG_FORMAT": "json"})


def timed_process(arguments: Sequence[object], variables: Mapping[str, str]) -> dict[str, float]:
    """Run Python, and return its time, that of each stage that it logs, and its peak memory.

    The driver's memory includes its JVM, which on one machine is the executor too.
    """
    command = [sys.executable, *map(str, arguments)]
    environment, started = os.environ | variables, time.perf_counter()
    process = psutil.Popen(
        command, env=environment, stdout=sys.stderr, stderr=subprocess.PIPE, text=True
    )
    driver = whole = 0
    with ThreadPoolExecutor(1) as pool:
        stages = pool.submit(stage_seconds, process)
        while wait([stages], SAMPLE_SECONDS).not_done:
            with suppress(psutil.NoSuchProcess):
                driver = max(driver, resident([process, *process.children()]))
                whole = max(whole, resident([process, *process.children(recursive=True)]))
    if process.wait():
        raise RuntimeError(f"{command} failed")
    seconds = time.perf_counter() - started
    return stages.result() | {"seconds": seconds, "driver_gb": driver / 1e9, "all_gb": whole / 1e9}


def resident(processes: Sequence[psutil.Process]) -> int:
    return sum(process.memory_info().rss for process in processes)


def stage_seconds(process: psutil.Popen) -> dict[str, float]:
    found = {}
    for line in process.stderr:
        said = json.loads(line) if line.startswith("{") else {"message": line.rstrip()}
        print(said["message"], file=sys.stderr)
        if "seconds" in said:
            found[f"{said.get('stage', 'indexing')}_seconds"] = said["seconds"]
    return found
