"""The training stage."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date

import pyarrow as pa

from pipelines import storage
from pipelines.config import Config
from pipelines.errors import DivergenceError, describe
from pipelines.ledger import Outcome
from pipelines.stage import Job
from pipelines.tables import Warehouse, of_model
from pipelines.train.launcher import Send, run_ranks
from pipelines.train.preparation import prepare
from pipelines.train.rank import Training
from pipelines.train.store import FORMAT, publish

MODELS = pa.schema(
    {
        "event_date": pa.date32(),
        "model_id": pa.string(),
        "format": pa.int32(),
        "path": pa.string(),
        "backbone": pa.string(),
        "method": pa.string(),
        "config": pa.string(),
        "table_versions": pa.string(),
        "training_rows": pa.int64(),
        "validation_rows": pa.int64(),
        "validation_logloss": pa.float64(),
        "validation_auc": pa.float64(),
        "conformity": pa.float64(),
        "history": pa.string(),
    }
)
# Reader options and Spark settings can hold credentials.
UNRECORDED = {
    "spark": True,
    "recommend": True,
    "log": {"options": True, "clicks": {"options"}},
    "dimensions": {"__all__": {"options"}},
}


def model_id(day: date, fingerprint: str) -> str:
    """The same data and settings give the same id."""
    return f"{day:%Y%m%d}-{fingerprint}"


def model_folder(warehouse: Warehouse, name: str) -> str:
    return warehouse.path("model_files", name)


def has_files(warehouse: Warehouse, day: date, fingerprint: str) -> bool:
    return storage.exists(f"{model_folder(warehouse, model_id(day, fingerprint))}/model.json")


def reads(config: Config) -> dict[str, tuple[int, int]]:
    return {"features": (-config.train.window_days, -1), "stats": (-config.train.window_days, 0)}


def build(job: Job) -> dict[date, Outcome]:
    outcomes = {}
    for day in job.days:
        with scratch_folder(job.warehouse) as scratch:
            outcomes[day] = train(job, day, scratch)
    return outcomes


@contextmanager
def scratch_folder(warehouse: Warehouse) -> Iterator[str]:
    folder = warehouse.path("_exports", uuid.uuid4().hex)
    try:
        yield folder
    finally:
        storage.remove(folder)


def run_training(job: Job, training: Training, on_news: Send) -> list[dict]:
    """Each epoch's record. The weights are left in the training's folder."""
    training.check_negatives(training.settings)
    try:
        return run_ranks(job.warehouse.spark, job.config.train.workers, training, on_news)[0]
    except Exception as error:
        if "DivergedError" not in str(error):
            raise
        message = f"training failed: {describe(error)}; lower the learning rates"
        raise DivergenceError(message) from None


def train(job: Job, day: date, scratch: str) -> Outcome:
    warehouse, name = job.warehouse, model_id(day, job.days[day])
    folder = model_folder(warehouse, name)
    job.report("encoding", 0)
    training = prepare(job, day, scratch)

    def show(news: dict) -> None:
        best = f", best validation log loss {news['logloss']:.4f}" if news["logloss"] else ""
        doing = f"epoch {news['epoch']}" if news["epoch"] else "one pass over the validation rows"
        job.report(doing + best, news["share"])

    history = run_training(job, training, show)
    publish(scratch, folder)
    best = min(history, key=lambda epoch: epoch["validation_logloss"])
    row = {
        **asdict(training.resolved()),
        **best,
        "event_date": day,
        "model_id": name,
        "format": FORMAT,
        "path": folder,
        "config": job.config.model_dump_json(exclude=UNRECORDED),  # type: ignore[arg-type]
        "table_versions": json.dumps(training.table_versions),
        "training_rows": training.training.rows,
        "validation_rows": training.validation.rows,
        "history": json.dumps(history, ensure_ascii=False),
    }
    warehouse.replace("models", warehouse.frame([row], MODELS), of_model(day, name))
    return Outcome(sum(training.shown), 1)
