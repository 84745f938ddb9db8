"""conf/airflow_dag.py, in Airflow's own environment."""

import json
import shutil
import sqlite3
import sysconfig
import time
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.conftest import QUICK_SPARK
from tests.integration.conftest import (
    CHECKOUT,
    TINY,
    background,
    free_port,
    run,
    service,
    zone_where_it_is,
)
from tests.pipeline.logs import DAY, click_log, table, write_config

INSPECT = """if True:
    import json, pendulum, runpy, sys, types
    from airflow.serialization.encoders import coerce_to_core_timetable
    from airflow.timetables.base import TimeRestriction

    module = runpy.run_path(sys.argv[1])
    dag, day = module["dag"], module["day"]
    first = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
        last_automated_data_interval=None,
        restriction=TimeRestriction(dag.start_date, None, dag.catchup),
    )
    undated = types.SimpleNamespace(logical_date=None, run_after=first.run_after)
    now = first.run_after.add(hours=10)
    triggered = types.SimpleNamespace(logical_date=now, run_after=now)
    past = types.SimpleNamespace(logical_date=first.logical_date, run_after=now.add(days=9))
    print(json.dumps({
        "triggered": [day(triggered, 0), day(triggered, 1), day(past, 0)],
        "last": {
            task.task_id: [*task.upstream_task_ids, task.trigger_rule] for task in dag.leaves
        },
        "starts": first.run_after.in_timezone("UTC").isoformat(),
        "days": [day(first, 0), day(first, 1), day(undated, 0)],
        "tasks": [task.task_id for task in dag.topological_sort()],
    }))
"""


@pytest.fixture(scope="module")
def programs():
    return service("airflow")


@pytest.fixture
def airflow(host, programs, tmp_path):
    """The variables of an Airflow worker that has the DAG."""
    (tmp_path / "airflow/dags").mkdir(parents=True)
    shutil.copy(CHECKOUT / "conf/airflow_dag.py", tmp_path / "airflow/dags")
    installed = tmp_path / f"home/lib/python{sysconfig.get_python_version()}"
    installed.mkdir(parents=True)
    (installed / "site-packages").symlink_to(CHECKOUT)
    return host | {
        "DIB_HOME": str(tmp_path / "home"),
        "PATH": f"{host['PATH']}:{programs}",
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
    }


def inspect(programs, variables) -> dict:
    dag = CHECKOUT / "conf/airflow_dag.py"
    return json.loads(run(programs / "python", "-c", INSPECT, dag, env=variables).splitlines()[-1])


@pytest.mark.parametrize(
    ("zone", "starts"),
    [("Asia/Tokyo", "2026-03-04T17:00:00+00:00"), ("America/Denver", "2026-03-05T09:00:00+00:00")],
)
def test_a_day_is_run_once_it_has_ended_in_its_time_zone(programs, airflow, zone, starts):
    found = inspect(programs, airflow | {"DIB_TIMEZONE": zone, "DIB_FIRST_DAY": "2026-03-04"})
    assert found["starts"] == starts
    assert found["days"] == ["2026-03-04", "2026-03-05", "2026-03-04"]
    assert found["triggered"] == found["days"]  # by the button at noon, and for an earlier day


def test_todays_lists_do_not_wait_for_yesterday_to_succeed(programs, airflow):
    assert inspect(programs, airflow)["last"] == {
        "evaluate": ["recommend", "all_success"],
        "export_next_day": ["recommend_next_day", "all_done"],
    }


def test_recommending_can_be_left_out(programs, airflow):
    found = inspect(programs, airflow | {"DIB_RECOMMEND": "0", "DIB_EXPORT": "0"})
    assert found["tasks"] == ["ingest", "stats", "features", "train", "score", "evaluate"]


def test_the_scheduler_catches_up_on_three_days(airflow, unpacked, tmp_path):
    folder, zone = tmp_path / "it's a folder", zone_where_it_is(12)
    today = datetime.now(ZoneInfo(zone)).date()
    days = [today - timedelta(age) for age in (3, 2, 1)]
    config = write_config(folder, {"position": "slot"}, **TINY, spark=QUICK_SPARK, timezone=zone)
    log = click_log(600)
    log.assign(time=log.time + (days[-1] - DAY)).to_csv(folder / "log.csv", index=False)
    port = free_port()
    airflow |= {
        "DIB_HOME": str(unpacked),
        "DIB_CONF": str(config),
        "DIB_TIMEZONE": zone,
        "DIB_FIRST_DAY": str(days[0]),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "AIRFLOW__API_AUTH__JWT_SECRET": "only for this test " * 4,
    }
    run("airflow", "db", "migrate", env=airflow, cwd=tmp_path)

    def states(table):
        with closing(sqlite3.connect(tmp_path / "airflow/airflow.db", timeout=60)) as database:
            return [state for (state,) in database.execute(f"SELECT state FROM {table}")]

    servers = {
        "api-server": ["--host", "127.0.0.1", "--port", str(port), "--apps", "execution"],
        "dag-processor": [],
        "scheduler": ["--skip-serve-logs"],
    }
    with ExitStack() as stack:
        for name, flags in servers.items():
            output = tmp_path / f"{name}.log"
            stack.enter_context(background("airflow", name, *flags, log=output, env=airflow))
        deadline = time.monotonic() + 3600
        while states("dag_run") != ["success"] * 3:
            assert not {"failed", "up_for_retry"} & set(states("task_instance"))
            assert time.monotonic() < deadline
            time.sleep(5)

    assert set(table(folder, "predictions").event_date) == set(days)
    assert set(table(folder, "metrics").event_date) == set(days)
    assert set(table(folder, "recommendations").event_date) == {*days, today}
    assert len(list(folder.glob("warehouse/serving/*/serving.json"))) == 3
