"""Start training from the previous model.

An embedding is carried over by the value that it stands for, never by its row number.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dib_model.batch import RESERVED_ROWS, Head
from dib_model.settings import Settings, stored_settings
from dib_serving.encoder import Encoder
from dib_serving.kinds import KINDS
from pipelines.stages.train.store import load_description, load_encoder, load_weights

if TYPE_CHECKING:
    from dib_model.model import Model

# These settings decide what the numbers in an embedding mean.
EMBEDDING_SETTINGS = ("backbone", "method", "dim", "ranker_dim", "z_share", "shared_share")
# These are the prefixes of the parameters that read the embeddings.
LAYERS = ("backbone.", "ranker.", "heads.")


def can_inherit(settings: Settings, heads: Sequence[Head], previous: str) -> bool:
    """Return whether the embeddings of the model in the folder `previous` suit these settings."""
    earlier = stored_settings(json.loads(load_description(previous, "model")))
    is_alike = all(getattr(earlier, name) == getattr(settings, name) for name in EMBEDDING_SETTINGS)
    return is_alike and load_encoder(previous).layout.heads == tuple(heads)


def with_previous_values(encoder: Encoder, previous: Encoder, limit: int) -> Encoder:
    """Return `encoder` with the values that only `previous` knows added, up to `limit` a field."""
    earlier = dict(zip(previous.fields, previous.values, strict=True))
    values = [
        KINDS[field.kind].merged(field_values, earlier[field], limit)
        if field in earlier
        else field_values
        for field, field_values in zip(encoder.fields, encoder.values, strict=True)
    ]
    return replace(encoder, values=values)


def source_rows(encoder: Encoder, previous: Encoder) -> NDArray[np.int64]:
    """Return for each embedding row the previous model's row for the same value, or else -1."""
    offsets, earlier_offsets = encoder.layout.offsets, previous.layout.offsets
    numbers = {field: earlier_number for earlier_number, field in enumerate(previous.fields)}
    source = np.full(offsets[-1], -1)
    for new_number, (field, values) in enumerate(zip(encoder.fields, encoder.values, strict=True)):
        if (earlier_number := numbers.get(field)) is None:
            continue
        earlier_places = KINDS[field.kind].earlier_places(values, previous.values[earlier_number])
        rows = np.where(
            earlier_places < 0, -1, earlier_offsets[earlier_number] + RESERVED_ROWS + earlier_places
        )
        source[offsets[new_number] + RESERVED_ROWS : offsets[new_number + 1]] = rows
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
    new_layers, layers = (
        {name: tensor for name, tensor in state.items() if name.startswith(LAYERS)}
        for state in (dict(model.named_parameters()), load(saved.read(0)))
    )
    layers = {
        name: tensor for name, tensor in layers.items() if name not in dict(model.named_buffers())
    }
    fits = {n: t.shape for n, t in new_layers.items()} == {n: t.shape for n, t in layers.items()}
    if fits and (encoder.fields, encoder.entities) == (previous.fields, previous.entities):
        model.load_state_dict(layers, strict=False)
