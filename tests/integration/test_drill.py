"""The fault drill. A backfill restates a published day, and a process is killed on the way."""

import json
import os
import random
import shutil
import time
from contextlib import suppress
from typing import NamedTuple

import psutil
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.stages import ON_REQUEST
from pipelines.tools.operations.backfill import backfill
from tests.integration.conftest import QUICK_JAVA
from tests.integration.watching import contents, days_of, polling, start
from tests.pipeline.logs import DAY, click_log, table, write_config

SEED = int(os.environ.get("DRILL_SEED", 0))
STAGES = {stage.name: stage for stage in nightly.STAGES if stage.name not in ON_REQUEST}
VICTIMS = {
    "ingest": ["driver", "driver's JVM", "executor"],
    "stats": ["driver", "driver's JVM"],
    "features": ["driver", "executor"],
    "train": ["driver", "driver's JVM", "executor", "rank", "rank", "rank"],
    "score": ["driver", "driver's JVM", "executor"],
    "recommend": ["driver's JVM", "executor"],
    "evaluate": ["driver", "driver's JVM"],
}
CLUSTER = [
    "spark.master=local-cluster[2,1,1024]",
    f"spark.executor.extraJavaOptions={QUICK_JAVA}",
    "spark.sql.shuffle.partitions=2",
    "spark.ui.enabled=false",
]


class Point(NamedTuple):
    stage: str
    victim: str
    moment: str  # `midway`, or when a `file`, a `commit` or a `checkpoint` is first seen
    share: float  # for `midway`, of the stage's time


def points():
    rng = random.Random(SEED)
    for stage, victims in VICTIMS.items():
        moments = rng.sample(["midway", "file", "commit"], 3)
        if stage == "train":
            moments = [*rng.sample(["midway", "commit"], 2), *["checkpoint"] * 3, "start"]
        for victim, moment in zip(victims, moments, strict=False):
            if (victim, moment) == ("executor", "commit"):  # it would have nothing left to do
                moment = "file"
            yield Point(stage, victim, moment, round(rng.random(), 2))


@pytest.fixture(scope="module")
def undisturbed(shared_spark, tmp_path_factory):
    """The folder has the warehouse as it was before each stage, under the stage's name."""
    folder, log = tmp_path_factory.mktemp("drill"), click_log(1500)
    conf = write_config(
        folder,
        {"position": "slot", "uniform": "random"},
        fields={"categorical": ["device"], "counter_windows": [], "recent_clicks": 0},
        train={"workers": 2, "epochs": 3, "checkpoint_seconds": 0.2, "shard_table": True},
        recommend={"exclude": "clicked"},
    )
    log[:1200].to_csv(folder / "log.csv", index=False)
    nightly.run(load_config(conf), DAY)
    before = contents(folder / "warehouse")
    log.to_csv(folder / "log.csv", index=False)
    for stage in STAGES:
        shutil.copytree(folder / "warehouse", folder / stage)
        nightly.run(load_config(conf), DAY, stage, republish=True)
    runs = table(folder, "runs", "recorded_at")
    seconds = runs.groupby(["stage", "recorded_at"]).seconds.sum().groupby("stage").last()
    return folder, before, contents(folder / "warehouse"), seconds


def stage_under_way(log):
    lines = map(json.loads, log.read_text().split("\n")[:-1])
    return next((line["stage"] for line in list(lines)[::-1] if "stage" in line), None)


def candidates(process, victim):
    family, found = psutil.Process(process.pid), []
    for member in [family, *family.children(recursive=True)]:
        with suppress(psutil.Error):
            command = " ".join(member.cmdline())
            tests = {
                "driver": member == family,
                "driver's JVM": "SparkSubmit" in command,
                "executor": "CoarseGrainedExecutorBackend" in command,
            }
            is_worker = victim == "rank" and member != family and "python" in member.name()
            if tests.get(victim) or (is_worker and "libtorch" in str(member.memory_maps())):
                found.append(member)
    return found


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None, "the run ended before the point was reached"
        time.sleep(0.01)
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("point", list(points()), ids=lambda point: "-".join(map(str, point)))
def test_a_rerun_ends_as_if_nothing_had_happened(spark, undisturbed, tmp_path, capsys, point):
    folder, before, after, seconds = undisturbed
    warehouse, log = shutil.copytree(folder / point.stage, tmp_path / "warehouse"), tmp_path / "log"
    written = warehouse / STAGES[point.stage].writes[0]
    patterns = {
        "file": (written, "event_date=*/*.parquet"),
        "commit": (written, "_delta_log/[0-9]*.json"),
        "checkpoint": (warehouse, "_checkpoints/*/*/latest.json"),
    }
    settings = [f"warehouse={warehouse}", *CLUSTER * (point.victim == "executor")]
    options = [part for setting in settings for part in ("--set", setting)]

    with polling(warehouse) as seen:
        until = point.stage if point.victim == "executor" else "evaluate"  # a cluster is slow
        options += ["--from", DAY, "--to", DAY, "--until", until]
        process = start("backfill", "--conf", folder / "dib.yaml", *options, log=log)
        wait_for(lambda: stage_under_way(log) == point.stage, process)
        if point.moment == "midway":
            time.sleep(point.share * seconds[point.stage])
        elif point.moment in patterns:
            where, pattern = patterns[point.moment]
            known = set(where.glob(pattern))
            wait_for(lambda: set(where.glob(pattern)) - known, process)
        family = psutil.Process(process.pid).children(recursive=True)
        victims = wait_for(lambda: candidates(process, point.victim), process)
        victims[int(point.share * 100) % len(victims)].kill()
        assert stage_under_way(log) == point.stage

        # Spark may get over the loss of an executor. Then the stage must have done all its work.
        if process.wait(timeout=600) == 0:
            assert point.victim == "executor" and days_of(written).items() <= after.items()
        deadline = (
            time.monotonic() + 120
        )  # a machine's first JVM writes its class archive as it ends
        while left := [member for member in family if not has_ended(member)]:
            assert time.monotonic() < deadline, f"left behind: {left}"
            time.sleep(0.1)
        backfill(load_config(folder / "dib.yaml", settings[:1]), DAY, DAY)

    assert contents(warehouse) == after
    assert len(seen) > len(STAGES)
    for days in seen:
        assert all(rows in (before.get(day), after[day]) for day, rows in days.items())
        assert {day for day in before if day[0] in {name for name, _ in days}} <= set(days)
    if process.returncode:
        assert ("Resuming" in capsys.readouterr().err) or point.moment != "checkpoint"
        assert point.stage in set(table(tmp_path, "runs").query("status == 'failed'").stage)
