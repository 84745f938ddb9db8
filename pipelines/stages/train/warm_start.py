"""Starting from the previous model. Rows are carried over by value, never by number."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dib_model.batch import RESERVED_ROWS
from dib_model.settings import Settings, stored_settings
from dib_serving.encoder import Encoder
from dib_serving.kinds import KINDS
from pipelines.stages.train.store import load_description, load_encoder, load_weights

if TYPE_CHECKING:
    from dib_model.model import Model

# These decide what the numbers in an embedding mean.
MEANING = ("backbone", "method", "dim", "ranker_dim", "z_share", "shared_share")
LAYERS = ("backbone.", "ranker.")  # what reads the embeddings


def can_inherit(settings: Settings, previous: str) -> bool:
    earlier = stored_settings(json.loads(load_description(previous, "model")))
    return all(getattr(earlier, name) == getattr(settings, name) for name in MEANING)


def grown(encoder: Encoder, previous: Encoder, limit: int) -> Encoder:
    """With the values that only `previous` knows too, as far as each field's `limit` allows."""
    earlier = dict(zip(previous.fields, previous.values, strict=True))
    values = [
        KINDS[field.kind].merged(known, earlier[field], limit) if field in earlier else known
        for field, known in zip(encoder.fields, encoder.values, strict=True)
    ]
    return replace(encoder, values=values)


def source_rows(encoder: Encoder, previous: Encoder) -> NDArray[np.int64]:
    """For each row of the embedding table, the row of the same value in the previous one, or -1."""
    offsets, earlier_offsets = encoder.layout.offsets, previous.layout.offsets
    numbers = {field: number for number, field in enumerate(previous.fields)}
    source = np.full(offsets[-1], -1)
    for own, (field, values) in enumerate(zip(encoder.fields, encoder.values, strict=True)):
        if (number := numbers.get(field)) is None:
            continue
        found = KINDS[field.kind].earlier_places(values, previous.indexes[number])
        rows = np.where(found < 0, -1, earlier_offsets[number] + RESERVED_ROWS + found)
        source[offsets[own] + RESERVED_ROWS : offsets[own + 1]] = rows
    return source


def inherit(model: Model, encoder: Encoder, folder: str) -> None:
    """Give `model` the embeddings of the one in `folder`, and its layers if those fit."""
    import torch
    from safetensors.torch import load

    from dib_model.checkpoint import TABLE
    from dib_model.embedding import Shards

    previous, saved = load_encoder(folder), load_weights(folder)
    tables = Shards(saved.count, lambda shard: load(saved.read(shard))[TABLE])
    model.table.inherit(tables, torch.from_numpy(source_rows(encoder, previous)))
    own, layers = (
        {name: tensor for name, tensor in state.items() if name.startswith(LAYERS)}
        for state in (dict(model.named_parameters()), load(saved.read(0)))
    )
    layers = {
        name: tensor for name, tensor in layers.items() if name not in dict(model.named_buffers())
    }
    fits = {n: t.shape for n, t in own.items()} == {n: t.shape for n, t in layers.items()}
    if fits and (encoder.fields, encoder.entities) == (previous.fields, previous.entities):
        model.load_state_dict(layers, strict=False)
