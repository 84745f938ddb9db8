"""The training stage."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import date

import pyarrow as pa

from pipelines import storage
from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DivergenceError, describe
from pipelines.features.declared import declared_entities
from pipelines.fingerprint import ModelKey, fingerprint
from pipelines.ledger import Outcome
from pipelines.scratch import CHECKPOINTS, own_folder
from pipelines.secrets import redact_urls
from pipelines.stage import Job
from pipelines.tables import of_model
from pipelines.train.launcher import Send, run_ranks
from pipelines.train.preparation import prepare
from pipelines.train.rank import Training
from pipelines.train.registry import model_folder
from pipelines.train.store import FORMAT, publish
from pipelines.train.warm_start import can_inherit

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
        "started_from": pa.string(),
    }
)
# Reader options and Spark settings can hold credentials.
UNRECORDED = {
    "spark": True,
    "recommend": True,
    "audit": True,
    "log": {"options": True, "clicks": {"options"}},
    "dimensions": {"__all__": {"options"}},
}


def reads(config: Config) -> dict[str, tuple[int, int]]:
    back = -config.train.window_days
    previous = {"train": (-1, -1)} if config.train.warm_start else {}
    return {"features": (back, -1), "stats": (back, 0), **previous}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    entities = declared_entities(config)
    return config.train.recipe | ({"entity": sorted(entities.items())} if entities else {})


def build(job: Job) -> dict[date, Outcome]:
    model = ModelKey(job.day, job.days[job.day])
    # Any number of ranks takes the same steps, so a rerun may resume with more or fewer.
    recipe = job.config.train.recipe | {"workers": None, "entity": job.config.fields.entity}
    course = fingerprint(recipe, job.inputs)
    with own_folder(job.warehouse, CHECKPOINTS, f"{job.day}-{course}") as checkpoints:
        outcome = train(job, model, checkpoints)
        storage.remove(checkpoints)
    return {job.day: outcome}


def run_training(job: Job, training: Training, on_news: Send) -> list[dict]:
    """Each epoch's record. The weights are left in the training's folder."""
    spark, own = job.warehouse.spark, job.config.train
    try:
        return run_ranks(spark, own.workers, training, on_news, stall_seconds=own.stall_seconds)[0]
    except Exception as error:
        if "DivergedError" not in str(error):
            raise
        message = f"training failed: {describe(error)}; lower the learning rates"
        raise DivergenceError(message) from None


def train(job: Job, model: ModelKey, checkpoints: str) -> Outcome:
    warehouse, day, name = job.warehouse, model.day, model.model_id
    folder, previous = model_folder(warehouse, model), job.model
    if previous and not can_inherit(job.config.train, model_folder(warehouse, previous)):
        say(f"  Starting afresh: {previous.model_id} has another backbone, method or size")
        previous = None
    job.report("encoding", 0)
    training = prepare(job, day, previous and model_folder(warehouse, previous))
    training = replace(training, checkpoints=checkpoints)
    if (negatives := training.resolved().sampled_negatives) > job.config.train.sampled_negatives:
        say(f"  Every row is a click, so each is set against {negatives} sampled items")
    if storage.exists(checkpoints):
        say("  Resuming from a checkpoint")

    def show(news: dict) -> None:
        best = f", best validation log loss {news['logloss']:.4f}" if news["logloss"] else ""
        doing = f"epoch {news['epoch']}" if news["epoch"] else "one pass over the validation rows"
        job.report(doing + best, news["share"])

    history = run_training(job, training, show)
    publish(job.scratch, folder)
    best = min(history, key=lambda epoch: epoch["validation_logloss"])
    row = {
        **asdict(training.resolved()),
        **best,
        "event_date": day,
        "model_id": name,
        "format": FORMAT,
        "path": redact_urls(folder),
        "config": redact_urls(job.config.model_dump_json(exclude=UNRECORDED)),  # type: ignore[arg-type]
        "table_versions": json.dumps(training.table_versions),
        "training_rows": training.training.rows,
        "validation_rows": training.validation.rows,
        "history": json.dumps(history, ensure_ascii=False),
        "started_from": previous and previous.model_id,
    }
    warehouse.replace("models", warehouse.frame([row], MODELS), of_model(day, name))
    return Outcome(training.totals.rows, 1, model_id=name)
