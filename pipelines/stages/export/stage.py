"""The export stage, which writes the model in service as a folder for the scorer."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dib_serving.scorer import FORMAT, MANIFEST, MODEL, TIME
from pipelines.config import Config
from pipelines.engine.serving import ModelKey
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.runtime import storage
from pipelines.stages.entities.key_tables import table_name
from pipelines.stages.entities.stage import key_tables_of
from pipelines.stages.features import declared
from pipelines.stages.train.registry import require_fields
from pipelines.stages.train.store import ENCODER_FILES, load_encoder, load_model


def export_folder(root: str, model: ModelKey) -> str:
    return f"{root}/serving/{model.model_id}"


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Draft the files that the scorer needs: the encoder, the ONNX model and the manifest.

    A model's folder never changes, so nothing is written if it is already there.
    """
    model = require_fields(config, inputs.model)
    source, target = model.folder(config.warehouse), export_folder(config.warehouse, model)
    outcomes = {inputs.day: {"rows_in": 0, "rows_out": 0, "model_id": model.model_id}}
    if storage.exists(f"{target}/{MANIFEST}"):
        return Output({}, outcomes)

    from pipelines.stages.export.onnx_model import onnx_faults, write_onnx

    weights = load_model(source)
    files = {f"{target}/{name}": f"{source}/{name}" for name in ENCODER_FILES}
    with tempfile.TemporaryDirectory() as draft:
        write_onnx(weights, Path(draft, MODEL))
        faults = onnx_faults(weights, Path(draft, MODEL)) if config.audit.enabled else []
        keys = key_tables_of(config, inputs, workspace).columns
        description = manifest(config, load_encoder(source).names(), weights.method.learns)
        description |= {
            "model_id": model.model_id,
            "tables": {table_name(key): key for key in keys},
        }
        Path(draft, MANIFEST).write_text(json.dumps({"format": FORMAT} | description, indent=1))
        # The manifest marks the folder as whole, so it comes last.
        for file in sorted(Path(draft).iterdir(), key=lambda file: file.name == MANIFEST):
            files[f"{target}/{file.name}"] = f"{workspace.scratch}/{file.name}"
            storage.copy(str(file), files[f"{target}/{file.name}"])
    return Output({}, outcomes, audit=lambda history: faults, files=files)


def manifest(config: Config, fields: Sequence[str], learns: bool) -> dict:
    """Describe the inputs that the scorer must be given, and the fields that it derives from them.

    `fields` are those that the model reads. If its method does not learn, the item's clicks and
    popularity are inputs too.
    """
    crosses = {name: key for name, key in declared.crosses(config).items() if name in fields}
    matches = {name: key for name, key in declared.matches(config).items() if name in fields}
    counters = {
        name: counter for name, counter in declared.counters(config).items() if name in fields
    }
    key_parts = [
        name for key in [*crosses.values(), *(k for k, _ in counters.values())] for name in key
    ]
    needed, kinds = dict.fromkeys([*fields, *key_parts]), dict(declared.declared_fields(config))
    time_fields = [name for name in declared.time_fields(config) if name in needed]
    inputs: dict[str, str] = {
        name: kinds.get(name, declared.ID_KIND)
        for name in needed
        if name not in {*crosses, *matches, *time_fields}
    }
    if time_fields:
        inputs[TIME] = "a time"
    if not learns:
        inputs |= {"_clicks": "numeric", "_popularity": "numeric"}
    return {
        "inputs": inputs,
        "timezone": config.timezone,
        "list_separator": config.fields.list_separator,
        "time": time_fields,
        "crosses": crosses,
        "matches": matches,
        "counters": counters,
    }


STAGE = Stage(
    "export",
    version=1,
    writes=(),
    reads=lambda config: {"entities": (0, 0), "train": (0, 0)},
    build=build,
    uses_model=True,
)
