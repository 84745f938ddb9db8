"""dib's nightly run for Airflow 3. Copy it into the DAGs folder, and see docs/deployment.md."""

import os
import runpy
from datetime import timedelta
from pathlib import Path

import pendulum
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, chain
from airflow.sdk.types import DagRunProtocol
from airflow.timetables.interval import CronDataIntervalTimetable

HOME = os.environ.get("DIB_HOME", "/opt/dib")  # the archive of `./pixiw run pack`, unpacked
ARCHIVE = os.environ.get("DIB_ARCHIVE")  # the archive itself, for executors that have no HOME
CONF = os.environ.get("DIB_CONF", "/etc/dib/dib.yaml")
TIMEZONE = os.environ.get("DIB_TIMEZONE", "UTC")  # the config's `timezone`
FIRST_DAY = os.environ.get("DIB_FIRST_DAY", "2026-03-08")
# Without `log.user`, or with `recommend.k: 0`, there is nothing to recommend, and asking fails.
RECOMMEND = os.environ.get("DIB_RECOMMEND", "1") != "0"
EXPORT = os.environ.get("DIB_EXPORT", "1") != "0"

# dib is not installed beside Airflow, so its list of stages is read from the archive.
LIST_OF_STAGES = "lib/python3.14/site-packages/pipelines/stages/__init__.py"
listed = runpy.run_path(str(Path(HOME, LIST_OF_STAGES)))
STAGES = [name for name in listed["SUMMARIES"] if name not in listed["ON_REQUEST"]]


def day(run: DagRunProtocol, later: int) -> str:
    """Return the run's day in TIMEZONE (`ds` is in UTC), moved on by `later` days.

    That is the day of its logical date, but never one that had not ended when the run was due. The
    Trigger button gives the present moment, or no logical date, and both mean yesterday.
    """
    chosen = pendulum.instance(run.run_after).in_timezone(TIMEZONE).date().subtract(days=1)
    if run.logical_date:
        chosen = min(chosen, pendulum.instance(run.logical_date).in_timezone(TIMEZONE).date())
    return chosen.add(days=later).isoformat()


def submit(task: str, stage: str, later: int = 0, when: str = "all_success") -> SparkSubmitOperator:
    """The master is that of the `spark_default` connection."""
    return SparkSubmitOperator(
        task_id=task,
        trigger_rule=when,
        name=f"dib {task}",
        application=f"{HOME}/jobs/command.py",
        application_args=[stage, "--conf", CONF, "--date", f"{{{{ day(dag_run, {later}) }}}}"],
        driver_memory="4g",
        archives=ARCHIVE and f"{ARCHIVE}#dib",
        conf={
            "spark.pyspark.driver.python": f"{HOME}/bin/python",
            "spark.pyspark.python": f"{'./dib' if ARCHIVE else HOME}/bin/python",
        },
    )


with DAG(
    "dib",
    # The run at 02:00 has yesterday, whose log is whole, as its logical date. With a bare cron
    # string, Airflow 3 would give it today.
    schedule=CronDataIntervalTimetable("0 2 * * *", timezone=TIMEZONE),
    start_date=pendulum.from_format(FIRST_DAY, "YYYY-MM-DD", tz=TIMEZONE),
    catchup=True,
    max_active_runs=1,  # a day builds on the days before it
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
    user_defined_macros={"day": day},
) as dag:
    tasks = {name: submit(name, name) for name in STAGES if RECOMMEND or name != "recommend"}
    chain(*tasks.values())
    # What is served next builds what it needs, so it is made whatever became of yesterday.
    # `evaluate` stays a last task too, and so any failure still fails the run.
    served = [name for name, is_on in (("recommend", RECOMMEND), ("export", EXPORT)) if is_on]
    next_day = (submit(f"{name}_next_day", name, later=1, when="all_done") for name in served)
    chain(tasks["recommend" if RECOMMEND else "score"], *next_day)
