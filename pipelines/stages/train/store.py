"""Save and load a model's folder: its encoder and its weights, each as JSON and safetensors."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING

from dib_serving.encoder import Encoder
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError

if TYPE_CHECKING:
    from dib_model.embedding import Shards
    from dib_model.model import Model

FORMAT = 5
ENCODER_FILES = ("encoder.safetensors", "encoder.json")


def save_part(folder: str, name: str, description: str, arrays: bytes) -> None:
    """Write `name`.safetensors, and then `name`.json: the description, with the format added."""
    storage.write(f"{folder}/{name}.safetensors", arrays)
    stamped = {"format": FORMAT} | json.loads(description)
    storage.write(f"{folder}/{name}.json", json.dumps(stamped, indent=1).encode())


def save_weights(folder: str, shard: int, description: str, weights: bytes) -> None:
    """Write one shard of a model's weights.

    Shard 0 also writes the description, `model.json`. That file marks a model as whole, so it must
    reach the warehouse last, as `model_files` arranges.
    """
    if shard:
        storage.write(weights_file(folder, shard), weights)
    else:
        save_part(folder, "model", description, weights)


def weights_file(folder: str, shard: int) -> str:
    return f"{folder}/model{f'-{shard}' if shard else ''}.safetensors"


def weights_files(folder: str) -> list[str]:
    count = json.loads(load_description(folder, "model")).get("shards", 1)
    return [weights_file(folder, shard) for shard in range(count)]


def load_weights(folder: str) -> Shards[bytes]:
    """Return the shards of a model's weights. Each file is read only when it is asked for."""
    from dib_model.embedding import Shards

    files = weights_files(folder)
    return Shards(len(files), lambda shard: storage.read(files[shard]))


def model_files(draft: str, folder: str) -> dict[str, str]:
    """Map each file that a model has in `folder` to its draft. `model.json` comes last, since it
    marks the model as whole."""
    drafts = [*(f"{draft}/{name}" for name in ENCODER_FILES), *weights_files(draft)]
    return {folder + file.removeprefix(draft): file for file in [*drafts, f"{draft}/model.json"]}


def load_description(folder: str, name: str) -> str:
    """Return the text of `name`.json. Refuse a missing file, or one of a newer format."""
    if not storage.exists(f"{folder}/{name}.json"):
        raise DibError(f"the model's files are missing from {folder}")
    description = storage.read(f"{folder}/{name}.json").decode()
    if (stored_format := json.loads(description)["format"]) > FORMAT:
        raise DibError(
            f"{folder} has format {stored_format}, and this dib reads up to {FORMAT}; upgrade dib"
        )
    return description


def load_part(folder: str, name: str) -> tuple[str, bytes]:
    """Return the description and the arrays that `save_part` wrote."""
    return load_description(folder, name), storage.read(f"{folder}/{name}.safetensors")


@lru_cache(maxsize=1)
def load_encoder(folder: str) -> Encoder:
    """Load the encoder in `folder`.

    It is cached, so an executor's Python worker loads it once. A folder's content never changes.
    """
    return Encoder.loads(*load_part(folder, "encoder"))


@lru_cache(maxsize=1)
def load_model(folder: str, device: str = "cpu") -> Model:
    from dib_model import checkpoint

    return checkpoint.loads(load_description(folder, "model"), load_weights(folder)).to(device)
