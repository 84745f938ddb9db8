"""A model as bytes: safetensors for the weights and JSON for the rest, so loading runs no code."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, fields

from safetensors.torch import load, save
from torch import Tensor

from dib_model.batch import Layout
from dib_model.embedding import Shards
from dib_model.model import Model
from dib_model.settings import Settings, stored_settings

TABLE = "table.weight"
FORMAT_4_POSITIONS = "position_term.examined"  # format 4's only tensor for attention


def dumps(model: Model) -> tuple[str, bytes]:
    """Return the model's JSON description, and its weights with this rank's shard of the table."""
    settings = {field.name: getattr(model.settings, field.name) for field in fields(Settings)}
    layout = asdict(model.layout)
    layout["sides"] = layout.pop("entities")  # its name in the stored format
    parts = {"settings": settings, "layout": layout, "shards": model.table.owners.size}
    return json.dumps(parts), save(model.state_dict())


def loads(description: str, weights: bytes | Shards[bytes]) -> Model:
    """Rebuild the whole model from its description and the weights that each rank saved."""
    parts = json.loads(
        description,
        object_hook=lambda pairs: {k: tuple(v) if type(v) is list else v for k, v in pairs.items()},
    )
    layout = Layout(entities=parts["layout"].pop("sides"), **parts["layout"])
    if isinstance(weights, bytes):
        state = load(weights)
    else:
        state = merge_shards(weights, range(layout.offsets[-1]), TABLE.__eq__)
    model = Model(stored_settings(parts), layout, state[TABLE])
    if model.attention and (examined := state.pop(FORMAT_4_POSITIONS, None)) is not None:
        model.attention.set_examination(examined)
        state |= model.attention.state_dict(prefix="attention.")
    model.load_state_dict(state)
    return model


def shard_overlap(rows: range, shard: int, shards: int) -> tuple[slice, slice]:
    """Find the table rows that are both in `rows` and in shard number `shard` of `shards`.

    Return their indices within `rows` and their indices within the shard, as two slices.
    """
    period = math.lcm(rows.step, shards)
    for index, row in enumerate(rows[:shards]):
        if row % shards == shard:
            step_in_rows, step_in_shard = period // rows.step, period // shards
            return slice(index, None, step_in_rows), slice(row // shards, None, step_in_shard)
    return slice(0), slice(0)


def merge_shards(
    saved: Shards[bytes], rows: range, is_by_row: Callable[[str], bool]
) -> dict[str, Tensor]:
    """Load saved shards into one dict of tensors, keeping only the table rows in `rows`.

    `is_by_row` says by name which tensors have one entry for each table row, and so are sharded.
    Only one shard is held in memory at a time.
    """
    tensors: dict[str, Tensor] = {}
    for shard in range(saved.count):
        in_rows, in_shard = shard_overlap(rows, shard, saved.count)
        for name, tensor in load(saved.read(shard)).items():
            if not is_by_row(name) or (len(rows) == len(tensor) and saved.count == 1):
                tensors[name] = tensor
            else:
                merged = tensors.setdefault(name, tensor.new_empty(len(rows), *tensor.shape[1:]))
                merged[in_rows] = tensor[in_shard]
    return tensors
