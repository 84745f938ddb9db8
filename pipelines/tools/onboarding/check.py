"""`dib check`: finds what would stop a run and can be seen in seconds. It changes nothing."""

import os
import subprocess
import sys
import uuid
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from pyspark.sql import SparkSession

from pipelines.config import Config, load_config
from pipelines.runtime import s3, storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import check_java, is_one_process, prepare, start_spark
from pipelines.stages.features.declared import check_ignored, declared_fields
from pipelines.stages.train.device import task_device
from pipelines.stages.train.launcher import check_slots, chosen_backend
from pipelines.tools.onboarding.data_checks import check_data
from pipelines.tools.onboarding.findings import Findings, Tell
from pipelines.tracking import client_of


def check(conf: Path, overrides: Sequence[str], tell: Tell) -> list[str]:
    """Check the config, the environment and the first rows of the data, and return the problems.

    Each result is passed to `tell` as a line of text as soon as it is known.
    """
    findings, config, spark = Findings(tell), None, None
    with findings.of("config"):
        config = load_config(conf, overrides)
        check_ignored(config, declared_fields(config))
    with findings.of("Java"):
        check_java()
    with findings.of("back end") as remarks:
        remarks.append(check_backend(config.train.workers if config else 1))
    if not config:
        tell("skipped  Spark, the warehouse and the data, until the config loads")
        return findings.problems
    with findings.of("write access") as remarks:
        check_writing(config)
        remarks.append(config.warehouse)
    if config.mlflow:
        with findings.of("MLflow"):
            client_of(config).get_experiment_by_name(config.mlflow.experiment)
    with findings.of("Spark and Delta") as remarks:
        spark = start_spark(config.spark, config.train.workers, config.locations)
        prepare(spark, config.timezone)
        spark.sql("SELECT 1").collect()  # loads Delta's extension
        remarks.append(f"Spark {spark.version} on {spark.sparkContext.master}")
    if not spark:
        tell("skipped  the task slots and the data, until Spark starts")
        return findings.problems
    with findings.of("task slots"):
        check_executors(spark, config)
    check_data(spark, config, findings)
    return findings.problems


def check_backend(workers: int) -> str:
    """Say which distributed back end training would use on this machine.

    Refuse a Horovod that is needed and does not load, as when it was built for another torch.
    """
    requested = chosen_backend(None)
    if requested == "torch" or not (requested or find_spec("horovod")):
        return "torch.distributed"
    if workers == 1:
        return "one rank needs none"
    if subprocess.run(
        [sys.executable, "-c", "import horovod.torch as h; h.init"], capture_output=True
    ).returncode:
        raise DibError(
            "Horovod does not load; build it (docs/install.md), or set DIB_BACKEND=torch"
        )
    return "Horovod"


def check_writing(config: Config) -> None:
    """Refuse a warehouse that cannot be written to, by writing and removing an empty file.

    If a local warehouse does not exist yet, its nearest existing parent folder is tried.
    """
    s3.connect(config.spark, [config.warehouse])
    folder = config.warehouse
    while "://" not in folder and not os.path.exists(folder):
        folder = os.path.dirname(folder)
    try:
        storage.write(test_file := f"{folder}/_check-{uuid.uuid4().hex}", b"")
        storage.remove(test_file)
    except OSError as error:
        raise DibError(f"cannot write to {folder}: {error.strerror or error}") from None


def check_executors(spark: SparkSession, config: Config) -> None:
    """Refuse a cluster with too few task slots, or a local Spark without the configured device."""
    check_slots(spark, config.train.workers)
    if config.train.device != "cpu" and is_one_process(str(spark.sparkContext.master)):
        task_device(config.train.device)
