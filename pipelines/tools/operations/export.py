"""`dib export`: run the export stage for the model in service."""

from dataclasses import replace
from datetime import date

from dib_serving.scorer import MANIFEST
from pipelines import nightly
from pipelines.config import Config
from pipelines.engine.ledger import DROPPED
from pipelines.engine.runner import build_needed
from pipelines.runtime import s3, storage
from pipelines.runtime.errors import DibError
from pipelines.stages.export.stage import export_folder
from pipelines.state import preparing_to_write


def export(config: Config, day: date, out: str | None = None, force: bool = False) -> str:
    """Return the model's folder, in the warehouse or else copied into `out`.

    Only a model that has passed its audits is in service, so nothing is trained.
    """
    s3.connect(config.spark, [out or ""])
    stages = [stage for stage in nightly.leading_to("export", config) if not stage.trains]
    with preparing_to_write(config, stages, day, force) as state:
        model = state.models.in_service(day)
    if not model:
        raise DibError(f"no model is in service on {day}; run `dib run` or `dib recommend` first")
    given = replace(state.plan_inputs, fixed_models={day: model})
    run, folder = (
        replace(state, plan_inputs=given).new_run(),
        export_folder(config.warehouse, model),
    )
    run.plan.aim_at(["export"], [day])
    if not run.plan.needed["export"]:
        raise DibError(f"the days before {day} have no rows; {nightly.coverage(run.plan)}")
    if not storage.exists(f"{folder}/{MANIFEST}"):
        run.ledger.assume("export", [day], DROPPED)
    build_needed(run, stages, force)
    if out and not storage.exists(f"{out}/{model.model_id}/{MANIFEST}"):
        for name in sorted(storage.names(folder), key=MANIFEST.__eq__):
            storage.copy(f"{folder}/{name}", f"{out}/{model.model_id}/{name}")
    return f"{out}/{model.model_id}" if out else folder
