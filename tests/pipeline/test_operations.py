"""Status, published days and recovery, on copies of one built warehouse."""

import os
import subprocess
import sys
import time
from datetime import timedelta

import pandas as pd
import psutil
import pytest

from dib import Project
from pipelines.config import load_config
from pipelines.engine.ledger import COPY, FAILED, Ledger
from pipelines.engine.lock_names import day_locks
from pipelines.io.locks import Locks
from pipelines.io.warehouse import Warehouse
from pipelines.runtime.errors import DibError
from pipelines.tools.operations.status import status
from tests.integration.watching import start
from tests.pipeline.logs import DAY, click_log, table, versions
from tests.pipeline.whole import dib

YESTERDAY = DAY - timedelta(1)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_status_and_a_dry_run_say_what_is_stale_and_why_and_write_nothing(copy, capsys):
    late = click_log(1, seed=1).assign(time="2026-03-02 12:00:00")
    late.to_csv(copy / "log.csv", index=False, header=False, mode="a")
    before = files(copy)
    assert dib("backfill", copy, "--from", YESTERDAY, "--to", DAY, "--dry-run") == 0
    plan = capsys.readouterr().out
    assert "ingest 2026-03-02: stale, the log's rows changed" in plan
    assert "stats 2026-03-03 to 2026-03-04: stale, ingest changed on 2026-03-02" in plan
    assert "train 2026-03-03: missing" in plan and "2026-03-01" not in plan
    assert files(copy) == before

    with Locks(str(copy / "warehouse/_claims")).hold(writes=day_locks({"train": [YESTERDAY]})):
        found = status(load_config(copy / "dib.yaml", ["recommend.k=5"]), None, None)
    words = [state.word for _, state in sorted(found.states["train"].items())]
    assert words == ["missing", "running", "stale"]
    assert found.states["recommend"][DAY].why.startswith("the `recommend` settings")
    assert found.models[DAY] == table(copy, "models").model_id[0]


def test_status_needs_no_spark_while_the_log_is_as_the_last_run_saw_it(built):
    command = [f"{sys.prefix}/bin/dib", "status", "--conf", built / "dib.yaml"]
    output = subprocess.check_output(command, env=os.environ | {"JAVA_HOME": "/nowhere"}, text=True)
    assert output.splitlines()[-2].count(" ok ") == 8


def test_the_copy_of_runs_is_passed_over_once_the_table_has_moved_on(spark, copy):
    warehouse = Warehouse(lambda: spark, str(copy / "warehouse"))
    stale_copy = (copy / "warehouse" / COPY).read_bytes()
    Ledger(warehouse).mark("score", [DAY], FAILED, error="later")
    from_copy = Ledger(warehouse)
    (copy / "warehouse" / COPY).write_bytes(stale_copy)
    assert Ledger(warehouse).rows == from_copy.rows
    assert from_copy.errors == {("score", DAY): "later"}


def test_entities_are_refused_for_a_day_with_no_history(copy, capsys):
    assert dib("entities", copy, "--date", "2062-03-04") == 1
    assert "the log covers 2026-03-01 to 2026-03-04" in capsys.readouterr().err
    assert set(table(copy, "item_features").event_date) == {DAY}


def test_a_published_day_stays_under_new_settings(built, capsys):
    before = versions(built)
    assert dib("run", built, "--date", DAY, "--set", "train.seed=1", "--set", "recommend.k=2") == 0
    assert "warning: 2026-03-04 stays as it was published" in capsys.readouterr().err
    assert versions(built) == before


def test_a_notebooks_session_keeps_its_settings(spark, built):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    spark.conf.unset("spark.sql.ansi.enabled")
    before, project = spark.sql("SET").collect(), Project(built / "dib.yaml")
    assert project.table("models").count() == 1
    with pytest.raises(DibError, match="has no table"):
        project.table("modles")
    assert spark.sql("SET").collect() == before
    assert ("spark.sql.session.timeZone", "Asia/Tokyo") in before


def test_a_run_that_is_killed_before_it_records_its_work_is_recovered_from(copy, tmp_path):
    expected, log = table(copy, "events", "event_id"), tmp_path / "log"
    commits = copy / "warehouse/events/_delta_log"
    before = set(commits.glob("*.json"))
    process = start("ingest", "--conf", copy / "dib.yaml", "--date", DAY, "--force", log=log)
    while set(commits.glob("*.json")) == before:
        assert process.poll() is None, log.read_text()
        time.sleep(0.01)
    for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
        member.kill()
    process.wait()

    assert dib("ingest", copy, "--date", DAY) == 0
    runs = table(copy, "runs", "recorded_at").query("stage == 'ingest' and event_date == @DAY")
    assert list(runs.status) == ["succeeded", "invalidated", "failed", "invalidated", "succeeded"]
    assert f"process {process.pid} on " in runs.error.iloc[2]
    pd.testing.assert_frame_equal(table(copy, "events", "event_id"), expected)
