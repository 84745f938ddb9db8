"""Logs each model to MLflow as one run: its settings, its metrics and its export.

A run's tags say what it has been given. So whatever the server missed while it was down is sent by
a later run of dib, and nothing is sent twice.
"""

import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import batched
from typing import TYPE_CHECKING, Any

from dib_serving.scorer import MANIFEST
from pipelines.config import Config
from pipelines.engine.serving import ModelKey, Models, model_of, stored_models
from pipelines.io.frames import of_model
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError, describe
from pipelines.runtime.secrets import redact_urls
from pipelines.stages.export.stage import export_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

MODEL_TAG, WAREHOUSE_TAG = "dib.model_id", "dib.warehouse"
TRAINING_TAG, EXPORT_TAG, EXPORT = "dib.training", "dib.export", "export"
# By default MLflow's client reports its own use to its makers, and retries for several minutes.
CLIENT_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2"}
BATCH = 100  # MLflow takes this many parameters at once


class Experiment:
    """The runs of one warehouse in the config's experiment."""

    def __init__(self, config: Config) -> None:
        """Connect to the server, and create the experiment if it is missing."""
        self.client, self.warehouse = client_of(config), redact_urls(config.warehouse)
        assert config.mlflow
        found = self.client.get_experiment_by_name(config.mlflow.experiment)
        self.id = (
            found.experiment_id
            if found
            else self.client.create_experiment(config.mlflow.experiment)
        )

    def runs(self) -> Iterator[Run]:
        """Yield the warehouse's runs, deleted ones too, since their files stay on the server."""
        from mlflow.entities import ViewType

        token = None
        while page := self.client.search_runs([self.id], "", ViewType.ALL, page_token=token):
            yield from (run for run in page if run.data.tags.get(WAREHOUSE_TAG) == self.warehouse)
            if not (token := page.token):
                return

    def new_run(self, model: ModelKey) -> Run:
        tags = {MODEL_TAG: model.model_id, WAREHOUSE_TAG: self.warehouse}
        return self.client.create_run(self.id, tags=tags, run_name=model.model_id)

    def log_metrics(self, run_id: str, values: Mapping[str, Any], step: int, prefix: str) -> None:
        """Log those of the values that are numbers. A name may have only some characters."""
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = (
            Metric(re.sub(r"[^\w/-]+", "_", prefix + name.replace("@", "_at_")), value, now, step)
            for name, value in values.items()
            if isinstance(value, int | float)
        )
        for batch in batched(metrics, BATCH, strict=False):
            self.client.log_batch(run_id, metrics=batch)


def client_of(config: Config) -> MlflowClient:
    assert config.mlflow
    if not (uri := config.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")):
        raise DibError("set mlflow.tracking_uri, or the variable MLFLOW_TRACKING_URI")
    os.environ.update(CLIENT_DEFAULTS | dict(os.environ))
    try:
        from mlflow import MlflowClient
    except ImportError:
        raise DibError(
            "`mlflow` needs the package mlflow-skinny, or dib's `mlflow` extra"
        ) from None
    return MlflowClient(uri)


def track(config: Config, models: Models) -> None:
    """Send MLflow what it lacks of the stored models. A failure holds nothing else up."""
    if not config.mlflow:
        return
    try:
        with models.ledger.warehouse.locks.hold(writes=["MLflow"]):
            experiment = Experiment(config)
            runs = {run.data.tags[MODEL_TAG]: run for run in experiment.runs()}
            for model in sorted(stored_models(config.warehouse) & models.trainings().keys()):
                run = runs.get(model.model_id) or experiment.new_run(model)
                if run.info.lifecycle_stage == "active":
                    complete_run(experiment, run, models, model)
    except Exception as error:
        say(f"MLflow is not up to date, and the next run tries again: {describe(error)}", "warning")


def complete_run(experiment: Experiment, run: Run, models: Models, model: ModelKey) -> None:
    """Log the model's training, each day's evaluation and its export, unless the run has them."""
    client, run_id, tags = experiment.client, run.info.run_id, run.data.tags
    warehouse = models.ledger.warehouse
    if TRAINING_TAG not in tags:
        rows = warehouse.read("models").where(of_model(model.day, model.model_id))
        log_training(experiment, run_id, rows.collect()[0].asDict())
        client.set_tag(run_id, TRAINING_TAG, "logged")
    for day, record in models.ledger.records["evaluate"].items():
        if model_of(record) == model and tags.get(tag := f"dib.{day}") != record.fingerprint:
            metrics = warehouse.read("metrics").where(of_model(day, model.model_id)).collect()
            values = {f"{row.slice.replace('/', '-')}/{row.metric}": row.value for row in metrics}
            experiment.log_metrics(run_id, values, (day - model.day).days, "")
            client.set_tag(run_id, tag, record.fingerprint)
    folder = export_folder(warehouse.root, model)
    if EXPORT_TAG not in tags and storage.exists(f"{folder}/{MANIFEST}"):
        with tempfile.TemporaryDirectory() as copy:
            for name in storage.names(folder):
                storage.copy(f"{folder}/{name}", f"{copy}/{name}")
            client.log_artifacts(run_id, copy, EXPORT)
        client.set_tag(run_id, EXPORT_TAG, "logged")


def log_training(experiment: Experiment, run_id: str, row: Mapping[str, Any]) -> None:
    """Log a model's row of `models`: the whole config as a file, and `train` as parameters."""
    from mlflow.entities import Param

    client, config = experiment.client, json.loads(row["config"])
    parameters = (Param(f"train.{name}", str(value)) for name, value in config["train"].items())
    for batch in batched(parameters, BATCH, strict=False):
        client.log_batch(run_id, params=batch)
    client.log_dict(run_id, config, "config.json")
    names = ("training_rows", "validation_rows", "validation_logloss", "validation_auc")
    experiment.log_metrics(run_id, {name: row[name] for name in names}, 0, "")
    for number, epoch in enumerate(json.loads(row["history"]), 1):
        experiment.log_metrics(run_id, epoch, number, "epochs/")
    client.set_terminated(run_id)


def rewrite_exports(config: Config, change: Callable[[str], bool]) -> None:
    """Call `change` on a copy of each logged export, and log it again if that returns True."""
    if not config.mlflow:
        return
    try:
        client = (experiment := Experiment(config)).client
        for run_id in (run.info.run_id for run in experiment.runs()):
            with tempfile.TemporaryDirectory() as copy:
                if len(client.list_artifacts(run_id, EXPORT)) and change(
                    folder := client.download_artifacts(run_id, EXPORT, copy)
                ):
                    # The vocabulary goes last, since it tells a second attempt what is left to do.
                    for name in sorted(os.listdir(folder), key=lambda n: n.startswith("encoder")):
                        client.log_artifact(run_id, f"{folder}/{name}", EXPORT)
    except Exception as error:
        raise DibError(
            f"cannot change the exports in MLflow; run again: {describe(error)}"
        ) from None
