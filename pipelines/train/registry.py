"""The models that a warehouse holds."""

import re

from dib_serving.encoder import Field
from pipelines import storage
from pipelines.config import Config
from pipelines.errors import DibError
from pipelines.features.declared import declared_fields
from pipelines.fingerprint import ModelKey
from pipelines.stage import Job
from pipelines.tables import Warehouse
from pipelines.train.store import load_encoder


def model_folder(warehouse: Warehouse, model: ModelKey) -> str:
    return warehouse.path("model_files", model.model_id)


def serving(job: Job) -> tuple[ModelKey, str]:
    """The model that the job's day is served by, and its folder."""
    assert job.model
    check_fields(job.config, job.warehouse, job.model)
    return job.model, model_folder(job.warehouse, job.model)


def lost_fields(config: Config, warehouse: Warehouse, model: ModelKey) -> list[Field]:
    """Those that the model reads and the config does not have."""
    fields = load_encoder(model_folder(warehouse, model)).fields
    return sorted(set(fields) - set(declared_fields(config)))


def check_fields(config: Config, warehouse: Warehouse, model: ModelKey) -> None:
    for name, kind in lost_fields(config, warehouse, model):
        raise DibError(
            f"model {model.model_id} reads the {kind} field {name}, which the config does not "
            "have; use the config that it was trained with, or replace it with `dib backfill`"
        )


def stored_models(warehouse: Warehouse) -> set[ModelKey]:
    """Those whose files are whole: `model.json` is written last."""
    fs, path = storage.filesystem(warehouse.path("model_files"))
    found = (re.search(r"/(\d{8}-[0-9a-f]+)/model\.json$", name) for name in fs.find(path))
    return {ModelKey.of(match[1]) for match in found if match}
