"""Continue the last model on the rows that have come since, in place of training a new one."""

import json
from collections.abc import Collection, Mapping
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dib_model.batch import NULL, PADDING, RESERVED_ROWS, UNSEEN
from dib_model.settings import Settings, stored_settings
from dib_serving.encoder import Encoder
from pipelines.config import Config
from pipelines.engine.ledger import Record, total_rows
from pipelines.engine.serving import ModelKey
from pipelines.runtime import storage
from pipelines.runtime.days import stretches
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.index import reading_settings
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.train.store import (
    FORMAT,
    LINEAGE_FILE,
    load_description,
    load_encoder,
    load_weights,
)
from pipelines.stages.train.warm_start import source_rows

if TYPE_CHECKING:
    from dib_model.model import Model

USUALLY_RESTATED_DAYS = 2


class Lineage(BaseModel):
    """What a model has learned from, together with the models that it continues."""

    settings: str  # from `lineage_settings`
    days: dict[date, str]  # those in its window, each with the fingerprint of its features
    last_time: int  # of the latest row, in epoch microseconds

    def save(self, folder: str) -> None:
        storage.write(f"{folder}/{LINEAGE_FILE}", self.model_dump_json().encode())


class Predecessor(NamedTuple):
    """The model that is continued."""

    folder: str
    lineage: Lineage
    settings: Settings  # as it was trained, with those that depend on the data filled in
    window_rows: int  # the rows that a training on the whole window would have now


def lineage_settings(config: Config) -> str:
    """Return a fingerprint of the settings that a model must share with the one that it
    continues."""
    recipe = config.train.recipe | {"workers": None}
    log = reading_settings(config, None)
    inputs = config.fields, config.dimensions, config.stats, outcomes.depends_on(config, ())
    return fingerprint(FORMAT, recipe, log, *inputs)


def predecessor(
    config: Config, previous: ModelKey, features: Mapping[date, Record], left_out: Collection[date]
) -> Predecessor | str:
    """Return the `previous` model if what it has learned still holds, or else the reason why not.

    `features` has the records of the window's days, of which nothing may learn from those
    `left_out`.
    """
    folder = previous.folder(config.warehouse)
    if not storage.exists(location := f"{folder}/{LINEAGE_FILE}"):
        return f"{previous.model_id} is from an earlier release"
    lineage = Lineage.model_validate_json(storage.read(location))
    if lineage.settings != lineage_settings(config):
        return f"{previous.model_id} has other settings"
    if unlearned := lineage.days.keys() & left_out:
        return f"{previous.model_id} has learned from {min(unlearned)}, which is now left out"
    # Late clicks restate the last few days every night. A correction restates most.
    learned = lineage.days.keys() & features.keys()
    restated = [day for day in learned if features[day].fingerprint != lineage.days[day]]
    if len(restated) > max(len(learned) / 2, USUALLY_RESTATED_DAYS):
        return f"{stretches(restated)} changed after {previous.model_id} learned from it"
    settings = stored_settings(json.loads(load_description(folder, "model")))
    return Predecessor(folder, lineage, settings, total_rows(features, features.keys() - left_out))


def continued_rows(encoder: Encoder, previous: Encoder) -> tuple[NDArray[np.int64], NDArray]:
    """Return for each embedding row the previous model's row to start from, and whether it is new.

    A new value starts as its field's unseen one, which is how the previous model took it.
    """
    source, offsets = source_rows(encoder, previous), encoder.layout.offsets
    is_new = source < 0
    for start, stop, earlier in zip(offsets, offsets[1:], previous.layout.offsets, strict=False):
        source[start:stop][is_new[start:stop]] = earlier + UNSEEN
        source[start + NULL], is_new[start : start + RESERVED_ROWS] = earlier + NULL, False
    source[PADDING] = PADDING
    return source, is_new


def take_over(model: Model, encoder: Encoder, folder: str) -> None:
    """Make `model` score as the one in `folder` does, whose encoder `encoder` extends."""
    import torch

    from dib_model import checkpoint

    rows = map(torch.from_numpy, continued_rows(encoder, load_encoder(folder)))
    checkpoint.take_over(model, load_weights(folder), *rows)
