"""Erase values from a stored model or an export, without training again.

A value's hash in the vocabulary gives way to a number that stands for nothing, and its embedding
to that of an unseen value. Nothing moves, so each file stays in step with the others at any moment.
The vocabulary is written last: until then, another attempt finds the same rows.
"""

import json
from collections.abc import Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from safetensors.numpy import load, save

from dib_model.batch import RESERVED_ROWS, UNSEEN
from dib_model.checkpoint import SQUARES, TABLE
from dib_serving.encoder import Encoder
from dib_serving.scorer import MODEL
from pipelines.runtime import storage
from pipelines.runtime.errors import DibError
from pipelines.stages.train.store import load_part, weights_files

Hashes = Mapping[str, NDArray[np.int64]]  # of the values to erase, by field
EXPORTED_TABLE = "weight"


def fields_of(folder: str) -> dict[str, str]:
    """Return the entity of each of a model's fields that holds names, such as ids."""
    description = json.loads(storage.read(f"{folder}/encoder.json"))
    described = zip(description["fields"], description["sides"], strict=True)
    return {name: entity for (name, kind), entity in described if kind == "categorical"}


def erase_values(folder: str, hashes: Hashes) -> bool:
    """Erase the values from the model or the export in `folder`. Return whether it had any."""
    description, content = load_part(folder, "encoder")
    encoder, arrays = Encoder.loads(description, content), load(content)
    erased, unseen = [], []  # rows of the embedding table, and the row that each is to equal
    for number, (name, kind) in enumerate(encoder.fields):
        if kind == "categorical" and name in hashes:
            offset, vocabulary = encoder.layout.offsets[number], arrays[str(number)].copy()
            places = np.flatnonzero(np.isin(vocabulary, hashes[name]))
            for place in places:  # each takes the least number that keeps the order
                vocabulary[place] = vocabulary[place - 1] + 1 if place else np.iinfo(np.int64).min
            arrays[str(number)] = vocabulary
            erased += list(offset + RESERVED_ROWS + places)
            unseen += [offset + UNSEEN] * len(places)
    if erased:
        overwrite = in_export if storage.exists(f"{folder}/{MODEL}") else in_weights
        overwrite(folder, np.array(erased), np.array(unseen))
        storage.write(f"{folder}/encoder.safetensors", save(arrays))
    return bool(erased)


def in_weights(folder: str, erased: NDArray, unseen: NDArray) -> None:
    """Copy the rows `unseen` over the rows `erased`, in a table that may have several shards."""
    count = len(files := weights_files(folder))
    values: dict[int, NDArray] = {}
    for shard in np.unique(unseen % count):
        table = load(storage.read(files[shard]))[TABLE]
        values |= {row: table[row // count].copy() for row in set(unseen[unseen % count == shard])}
    for shard in np.unique(erased % count):
        state = {name: array.copy() for name, array in load(storage.read(files[shard])).items()}
        is_here = erased % count == shard
        state[TABLE][erased[is_here] // count] = [values[row] for row in unseen[is_here]]
        if SQUARES in state:
            state[SQUARES][erased[is_here] // count] = 0
        storage.write(files[shard], save(state))


def in_export(folder: str, erased: NDArray, unseen: NDArray) -> None:
    """Do the same in an ONNX model, whose table is in its graph or in a file beside it."""
    model = onnx.load_model_from_string(storage.read(f"{folder}/{MODEL}"))
    for tensor in (each for each in model.graph.initializer if each.name == EXPORTED_TABLE):
        place = {entry.key: entry.value for entry in tensor.external_data}
        if "/" in (name := place.get("location", MODEL)):
            raise DibError(f"{folder} is not an export of dib")
        content = bytearray(storage.read(f"{folder}/{name}") if place else tensor.raw_data)
        table = np.ndarray(tuple(tensor.dims), np.float32, content, int(place.get("offset", 0)))
        table[erased] = table[unseen]
        if not place:
            tensor.raw_data = bytes(content)
        storage.write(f"{folder}/{name}", bytes(content) if place else model.SerializeToString())
