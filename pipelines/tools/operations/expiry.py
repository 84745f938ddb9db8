"""Delete the days, models and exports that `keep_days` lets go."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta

from dib_serving.scorer import MANIFEST
from pipelines.config import Config
from pipelines.engine.ledger import DROPPED
from pipelines.engine.lock_names import day_locks
from pipelines.engine.serving import ModelKey, Models, model_of
from pipelines.engine.stage import Stage
from pipelines.io.frames import of_model, on_days
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.days import stretches
from pipelines.stages.export.stage import export_folder
from pipelines.state import STAGES


def first_days_kept(stages: Sequence[Stage], config: Config, first: date) -> dict[str, date]:
    """Return each stage's earliest day that the days from `first` on are built from."""
    kept = {stage.name: first for stage in stages}
    for stage in reversed(stages):
        if stage.trains:  # a day's model may be this much older
            kept[stage.name] -= timedelta(config.train.every_days - 1)
        for name, (offset, _) in stage.reads(config).items():
            if name != stage.name:
                kept[name] = min(kept[name], kept[stage.name] + timedelta(offset))
        if stage.name in stage.reads(config):  # and it may start from the model before it
            kept[stage.name] -= timedelta(config.train.every_days)
    return kept


def expire(config: Config, models: Models) -> None:
    """Keep the latest published day and the `keep_days` before it, and delete all else but what
    those were built from."""
    ledger, warehouse = models.ledger, models.ledger.warehouse
    if not config.keep_days or not (published := models.serving()):
        return
    if any(lock.is_live for lock in warehouse.locks.others()):  # it may be using old models
        say("Nothing expires this time, since another run is under way", "warning")
        return
    kept_from = first_days_kept(STAGES, config, max(published) - timedelta(config.keep_days))
    first_model = kept_from[models.training_stage]
    # A rollback may have an old model serve a day that is kept.
    used = {model for slot, model in models.rollbacks().items() if slot.day >= first_model} | {
        model_of(record)
        for stage in STAGES
        for day, record in ledger.records[stage.name].items()
        if stage.uses_model and day >= kept_from[stage.name]
    }
    for stage in STAGES:
        expire_days(models, stage, kept_from[stage.name], used)
    for model in models.trainings().keys() - used:
        if model.day < first_model:
            remove_files(config.warehouse, model)


def expire_days(models: Models, stage: Stage, first_kept: date, used: Collection[ModelKey]) -> None:
    """Delete the stage's earlier days, except the rows of the models that are still `used`.

    `runs` is told first, so that a day is never trusted after its rows have gone. A day that was
    dropped before is deleted again, in case that run was cut off.
    """
    ledger, warehouse = models.ledger, models.ledger.warehouse
    rows = [row for row in ledger.rows if row["stage"] == stage.name and row["event_date"]]
    if not (days := {row["event_date"] for row in rows if row["event_date"] < first_kept}):
        return
    spared = [model for model in used if stage.trains and model.day in days]
    where = " AND NOT ".join([on_days(days), *(f"({of_model(m.day, m.model_id)})" for m in spared)])
    tables = {*stage.writes, *(table for row in rows for table in row["tables"])}
    with warehouse.locks.hold(writes=day_locks({stage.name: days})):
        ledger.refresh()
        built = days.intersection(ledger.records[stage.name]) - {model.day for model in spared}
        ledger.mark(stage.name, sorted(built), DROPPED)
        for table in filter(warehouse.exists, sorted(tables)):
            warehouse.delete(table, where)
    if built:
        say(f"{stage.name} {stretches(built)}: expired")


def remove_files(root: str, model: ModelKey) -> None:
    """Remove a model's export and its own folder, starting with the file that marks each whole."""
    for folder, mark in (
        (export_folder(root, model), MANIFEST),
        (model.folder(root), "model.json"),
    ):
        storage.remove(f"{folder}/{mark}")
        storage.remove(folder)
