"""A model as bytes: safetensors for the weights and JSON for the rest, so loading runs no code."""

import json
from dataclasses import asdict, fields

from safetensors.torch import load, save

from dib_model.batch import Layout
from dib_model.model import Model
from dib_model.settings import Settings


def dumps(model: Model) -> tuple[str, bytes]:
    """The model's description and its weights."""
    settings = {field.name: getattr(model.settings, field.name) for field in fields(Settings)}
    description = json.dumps({"settings": settings, "layout": asdict(model.layout)})
    return description, save(model.state_dict())


def loads(description: str, weights: bytes) -> Model:
    parts = json.loads(
        description,
        object_hook=lambda pairs: {k: tuple(v) if type(v) is list else v for k, v in pairs.items()},
    )
    state = load(weights)
    model = Model(Settings(**parts["settings"]), Layout(**parts["layout"]), state["table.weight"])
    model.load_state_dict(state)
    return model
