"""Delete the days, models and exports that `keep_days` lets go."""

from collections.abc import Sequence
from datetime import date, timedelta

from dib_serving.scorer import MANIFEST
from pipelines.config import Config
from pipelines.engine.ledger import DROPPED
from pipelines.engine.lock_names import day_locks
from pipelines.engine.serving import ModelKey, Models, model_of
from pipelines.engine.stage import Stage
from pipelines.io.frames import sql_text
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
    """Keep the latest published day and the `keep_days` before it, and delete what they do not
    need.

    `runs` is told first, so that a day is never trusted after its rows have gone.
    """
    ledger, warehouse = models.ledger, models.ledger.warehouse
    if not config.keep_days or not (published := models.serving()):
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
        first, records = kept_from[stage.name], ledger.records[stage.name]
        days, where = [day for day in records if day < first], f"event_date < DATE'{first}'"
        if stage.trains:
            days = [day for day in days if model_of(records[day]) not in used]
            where += "".join(
                f" AND model_id != {sql_text(m.model_id)}" for m in used if m.day < first
            )
        extra = (
            table for row in ledger.rows if row["stage"] == stage.name for table in row["tables"]
        )
        with warehouse.locks.hold(writes=day_locks({stage.name: days})):
            ledger.mark(stage.name, days, DROPPED)
            for table in filter(warehouse.exists, sorted({*stage.writes, *extra})):
                warehouse.delete(table, where)
        if days:
            say(f"{stage.name} {stretches(days)}: expired")
    for model in models.trainings().keys() - used:
        if model.day < first_model:
            remove_files(config.warehouse, model)


def remove_files(root: str, model: ModelKey) -> None:
    """Remove a model's export and its own folder, starting with the file that marks each whole."""
    for folder, mark in (
        (export_folder(root, model), MANIFEST),
        (model.folder(root), "model.json"),
    ):
        storage.remove(f"{folder}/{mark}")
        storage.remove(folder)
