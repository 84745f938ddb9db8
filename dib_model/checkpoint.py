"""A model as bytes: safetensors for the weights and JSON for the rest, so loading runs no code."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, fields

import torch
from safetensors.torch import load, save
from torch import Tensor

from dib_model.batch import Head, Layout
from dib_model.embedding import Shards
from dib_model.model import Model
from dib_model.settings import Settings, stored_settings

TABLE, SQUARES = "table.weight", "table.squares"  # these have an entry for each table row
FORMAT_4_POSITIONS = "position_term.examined"  # format 4's only tensor for attention


def dumps(model: Model) -> tuple[str, bytes]:
    """Return the model's JSON description, and its weights with this rank's shard of the table."""
    settings = {field.name: getattr(model.settings, field.name) for field in fields(Settings)}
    layout = asdict(model.layout)
    layout["sides"] = layout.pop("entities")  # its name in the stored format
    parts = {"settings": settings, "layout": layout, "shards": model.table.owners.size}
    squares = {} if model.table.squares is None else {SQUARES: model.table.squares}
    return json.dumps(parts), save(model.state_dict() | squares)


def loads(description: str, weights: bytes | Shards[bytes]) -> Model:
    """Rebuild the whole model from its description and the weights that each rank saved."""
    return model_with(description, whole_state(description, weights))


def layout_of(description: str) -> Layout:
    listed = json.loads(description)["layout"]
    stored: dict = {k: tuple(v) if type(v) is list else v for k, v in listed.items()}
    heads = tuple(map(Head._make, stored.pop("heads", ())))
    return Layout(entities=stored.pop("sides"), heads=heads, **stored)


def whole_state(description: str, weights: bytes | Shards[bytes]) -> dict[str, Tensor]:
    """Return the tensors that scoring needs, with the table's shards put together."""
    if isinstance(weights, bytes):
        state = load(weights)
    else:
        state = merge_shards(weights, range(layout_of(description).offsets[-1]), TABLE.__eq__)
    return {name: tensor for name, tensor in state.items() if name != SQUARES}


def model_with(description: str, state: dict[str, Tensor]) -> Model:
    """Build the model around the tensors from `whole_state`. The table is not copied."""
    model = Model(stored_settings(json.loads(description)), layout_of(description), state[TABLE])
    if model.attention and (examined := state.pop(FORMAT_4_POSITIONS, None)) is not None:
        model.attention.set_examination(examined)
        state |= model.attention.state_dict(prefix="attention.")
    model.load_state_dict(state)
    return model


def take_over(model: Model, earlier: Shards[bytes], source: Tensor, is_new: Tensor) -> None:
    """Give `model` all the weights of an `earlier` one of the same shape but for its table's
    length.

    `source` has, for each row of the whole table, the earlier row to copy. Adagrad's accumulators
    are copied too, except for the rows that `is_new` marks.
    """
    table, own = model.table, slice(model.table.owners.rank, None, model.table.owners.size)
    for shard in range(earlier.count):
        state, (rows, shard_rows) = load(earlier.read(shard)), earlier.places(shard, source[own])
        if table.squares is None:
            table.squares = torch.zeros(len(table.weight), state[SQUARES].shape[1])
        table.weight[rows] = state[TABLE][shard_rows]
        table.squares[rows] = state.pop(SQUARES)[shard_rows] * ~is_new[own][rows, None]
    model.load_state_dict(state | {TABLE: table.weight})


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
