"""Check that a stored model fits the config that it is to be used with."""

from dib_serving.encoder import Field
from pipelines.config import Config
from pipelines.engine.serving import ModelKey
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import declared_fields
from pipelines.stages.train.store import load_encoder


def lost_fields(config: Config, model: ModelKey) -> list[Field]:
    """Return the fields that the model reads and the config does not have."""
    fields = load_encoder(model.folder(config.warehouse)).fields
    return sorted(set(fields) - set(declared_fields(config)))


def require_fields(config: Config, model: ModelKey | None) -> ModelKey:
    """Return the model. Refuse it if it reads a field that the config does not have."""
    assert model
    for name, kind in lost_fields(config, model):
        raise DibError(
            f"model {model.model_id} reads the {kind} field {name}, which the config does not "
            "have; use the config that it was trained with, or replace it with `dib backfill`"
        )
    return model
