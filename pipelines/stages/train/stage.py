"""The training stage."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import pyarrow as pa
from pyspark.sql import SparkSession

from pipelines.config import Config
from pipelines.engine.serving import ModelKey
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import of_model, small_frame
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError, DivergenceError, describe
from pipelines.runtime.fingerprint import fingerprint
from pipelines.runtime.secrets import redact_urls
from pipelines.stages.audit.left_out import print_left_out
from pipelines.stages.features.declared import declared_entities
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.outcomes.settings import heads_of
from pipelines.stages.train.continuing import Predecessor, predecessor
from pipelines.stages.train.launcher import Send, run_ranks
from pipelines.stages.train.preparation import left_out_of_window, prepare
from pipelines.stages.train.rank import Training
from pipelines.stages.train.store import FORMAT, model_files
from pipelines.stages.train.warm_start import can_inherit
from pipelines.stages.train.window import NothingToLearnError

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
        "continued": pa.bool_(),
    }
)
# Reader options and Spark settings can hold credentials.
UNRECORDED = {
    "spark": True,
    "mlflow": True,
    "recommend": True,
    "audit": True,
    "log": {"options": True, "clicks": {"options"}},
    "dimensions": {"__all__": {"options"}},
    "outcomes": {"__all__": {"log": {"options"}}},
}


def reads(config: Config) -> dict[str, tuple[int, int]]:
    back = -config.train.window_days
    previous = {"train": (-1, -1)} if config.train.warm_start or config.train.may_continue else {}
    labels = {"outcomes": (back, -1)} if outcomes.applies(config) else {}
    return {"ingest": (back, -1), "features": (back, -1), "stats": (back, 0), **labels, **previous}


def depends_on(config: Config, dimensions: Sequence[int]) -> object:
    """Return the settings that a model depends on: the recipe, any declared entities, and any
    choice of how it starts. Refuse outcomes with a method that cannot learn them."""
    train, entities = config.train, declared_entities(config)
    if config.outcomes and train.method != "dib":  # asking takes torch, which is slow to import
        from dib_model.methods.base import method_named

        if not method_named(train.method).takes_outcomes():
            raise DibError(f"train.method {train.method} cannot learn `outcomes`; use dib")
    start = {"full_every_days": train.full_every_days, "warm_start": train.warm_start}
    chosen = {key: value for key, value in start.items() if value}
    return train.recipe | ({"entity": sorted(entities.items())} if entities else {}) | chosen


def prepared(config: Config, inputs: Inputs, workspace: Workspace) -> Training:
    """Prepare to continue the previous model if that is allowed, or else to train on the window."""
    previous, left_out = inputs.model, left_out_of_window(config, inputs)
    print_left_out(left_out, "training and calibration")
    if previous and config.train.may_continue:
        continued = predecessor(config, previous, inputs.records["features"], left_out)
        if isinstance(continued, Predecessor):
            try:
                return prepare(config, inputs, workspace, continued=continued)
            except NothingToLearnError:
                continued = "the new rows alone are too few"
        say(f"  Training on the whole window: {continued}")
    if previous and config.train.warm_start:
        folder = previous.folder(config.warehouse)
        if can_inherit(config.train, heads_of(config.outcomes), folder):
            return prepare(config, inputs, workspace, folder)
        say(f"  Starting afresh: {previous.model_id} has another backbone, method, size or head")
    return prepare(config, inputs, workspace)


def run_training(spark: SparkSession, training: Training, on_news: Send) -> list[dict]:
    """Train on the ranks, and return each epoch's record.

    The weights are left in the training's folder. Raise `DivergenceError` if training diverges.
    """
    settings = training.settings
    try:
        return run_ranks(
            spark, settings.workers, training, on_news, stall_seconds=settings.stall_seconds
        )[0]
    except Exception as error:
        if "DivergedError" not in str(error):
            raise
        message = f"training failed: {describe(error)}; lower the learning rates"
        raise DivergenceError(message) from None


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Train the day's model, and return its files and its row of `models`.

    Training resumes from a checkpoint if an earlier run with the same inputs was interrupted.
    """
    day, previous = inputs.day, inputs.model
    model = ModelKey(day, inputs.days[day])
    folder, model_id = model.folder(config.warehouse), model.model_id
    # Any number of ranks takes the same steps, so a rerun may resume with more or fewer.
    recipe = config.train.recipe | {"workers": None, "entity": config.fields.entity}
    input_fingerprints = {
        stage: [r.fingerprint for _, r in sorted(days.items())]
        for stage, days in inputs.records.items()
        if stage != "train"
    }
    checkpoints = workspace.checkpoints(
        f"{day}-{fingerprint(recipe, input_fingerprints, previous)}"
    )
    workspace.report("encoding", 0)
    training = replace(prepared(config, inputs, workspace), checkpoints=checkpoints)
    if previous and training.continued:
        say(f"  Continuing {previous.model_id} on {training.validation.rows:,} new rows")
    if (
        negatives := training.resolved_settings().sampled_negatives
    ) > config.train.sampled_negatives:
        say(f"  Every row is a click, so each is set against {negatives} sampled items")
    if storage.exists(checkpoints):
        say("  Resuming from a checkpoint")

    def show_progress(news: dict) -> None:
        best = f", best validation log loss {news['logloss']:.4f}" if news["logloss"] else ""
        refit = f"one pass over the {'new' if training.continued else 'validation'} rows"
        doing = f"epoch {news['epoch']}" if news["epoch"] else refit
        workspace.report(doing + best, news["share"])

    history = run_training(workspace.spark, training, show_progress)
    best = min(history, key=lambda epoch: epoch["validation_logloss"])
    row = {
        **asdict(training.resolved_settings()),
        **best,
        "event_date": day,
        "model_id": model_id,
        "format": FORMAT,
        "path": redact_urls(folder),
        "config": redact_urls(config.model_dump_json(exclude=UNRECORDED)),  # type: ignore[arg-type]
        "table_versions": json.dumps(training.table_versions),
        "training_rows": training.training.rows,
        "validation_rows": training.validation.rows,
        "history": json.dumps(history, ensure_ascii=False),
        "started_from": previous.model_id
        if previous and (training.previous or training.continued)
        else None,
        "continued": bool(training.continued),
    }
    return Output(
        {"models": small_frame(workspace.spark, [row], MODELS)},
        {day: {"rows_in": training.totals.rows, "rows_out": 1, "model_id": model_id}},
        replaces=of_model(day, model_id),
        files=model_files(workspace.scratch, folder),
    )


STAGE = Stage(
    "train",
    version=1,
    writes=("models",),
    reads=reads,
    build=build,
    depends_on=depends_on,
    settings_name="the `train` settings",
    uses_model=True,
    trains=True,
)
