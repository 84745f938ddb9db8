"""Save and load a model's folder: its encoder and its weights, each as JSON and safetensors."""

import fcntl
import json
import os
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from pyspark import SparkFiles, TaskContext

from dib_model.batch import Head
from dib_serving.encoder import Encoder
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint

if TYPE_CHECKING:
    from torch import Tensor

    from dib_model.embedding import Shards
    from dib_model.model import Model

FORMAT = 5
ENCODER_FILES = ("encoder.safetensors", "encoder.json")
LINEAGE_FILE = "lineage.json"
SHARED_FROM_ROWS = 500_000  # of the table, which then takes about 40 MB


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
    drafts = [
        *(f"{draft}/{name}" for name in (*ENCODER_FILES, LINEAGE_FILE)),
        *weights_files(draft),
    ]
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


def stored_heads(folder: str) -> list[Head]:
    """Return the outcomes that the model in `folder` predicts. Its weights are not read."""
    layout = json.loads(load_description(folder, "model"))["layout"]
    return list(map(Head._make, layout.get("heads", ())))


def load_part(folder: str, name: str) -> tuple[str, bytes]:
    """Return the description and the arrays that `save_part` wrote."""
    return load_description(folder, name), storage.read(f"{folder}/{name}.safetensors")


def version_of(folder: str) -> str:
    """Return a text that changes if the arrays in `folder` do, as when a user is forgotten."""
    filesystem, path = storage.filesystem(folder)
    try:
        files = filesystem.ls(path, detail=True)
    except FileNotFoundError:
        raise DibError(f"the model's files are missing from {folder}") from None
    arrays = (file for file in files if file["name"].endswith(".safetensors"))
    return fingerprint(sorted(map(storage.stamp, arrays)))


def load_encoder(folder: str) -> Encoder:
    """Load the encoder in `folder`. It is cached, so an executor's Python worker loads it once."""
    return cached_encoder(folder, version_of(folder))


def load_model(folder: str, device: str = "cpu") -> Model:
    """Load the model in `folder`. All Python workers of an executor share a large one's table."""
    return cached_model(folder, version_of(folder), device)


@lru_cache(maxsize=1)
def cached_encoder(folder: str, version: str) -> Encoder:
    return Encoder.loads(*load_part(folder, "encoder"))


@lru_cache(maxsize=1)
def cached_model(folder: str, version: str, device: str) -> Model:
    from dib_model import checkpoint

    description = load_description(folder, "model")
    read = partial(checkpoint.whole_state, description, load_weights(folder))
    is_large = checkpoint.layout_of(description).offsets[-1] >= SHARED_FROM_ROWS
    state = mapped(fingerprint(folder, version), read) if is_large and TaskContext.get() else read()
    return checkpoint.model_with(description, state).to(device)


def mapped(name: str, read: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors from `read`, mapped into memory from one file on the executor's disk.

    The first worker writes the file, and removes all but the latest few others. A worker that has
    mapped one of those keeps it. Spark removes the rest when the application ends.
    """
    from safetensors.torch import load_file, save_file

    folder = Path(SparkFiles.getRootDirectory())
    with (folder / "dib-models.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path := folder / f"dib-{name}.safetensors").exists():
            for old in sorted(folder.glob("dib-*.safetensors"), key=os.path.getmtime)[:-2]:
                old.unlink()
            save_file(read(), draft := path.with_suffix(".draft"))
            draft.rename(path)
        return load_file(path)
