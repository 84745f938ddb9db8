"""`dib export`: run the export stage for the model in service."""

from datetime import date

from dib_serving.scorer import MANIFEST
from pipelines.config import Config
from pipelines.engine.ledger import DROPPED
from pipelines.engine.runner import build_needed
from pipelines.runtime import s3, storage
from pipelines.stages.export.stage import export_folder
from pipelines.tools.operations.in_service import run_in_service
from pipelines.tracking import track


def export(config: Config, day: date, out: str | None = None, force: bool = False) -> str:
    """Return the model's folder, in the warehouse or else copied into `out`."""
    s3.connect(config.spark, [out or ""])
    run, stages, model = run_in_service(config, day, "export", force)
    folder = export_folder(config.warehouse, model)
    if not storage.exists(f"{folder}/{MANIFEST}"):
        run.ledger.assume("export", [day], DROPPED)
    build_needed(run, stages, force)
    track(config, run.models)
    if out and not storage.exists(f"{out}/{model.model_id}/{MANIFEST}"):
        for name in sorted(storage.names(folder), key=MANIFEST.__eq__):
            storage.copy(f"{folder}/{name}", f"{out}/{model.model_id}/{name}")
    return f"{out}/{model.model_id}" if out else folder
