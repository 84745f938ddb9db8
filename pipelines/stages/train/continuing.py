"""Continue the last model on the rows that have come since, in place of training a new one."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from dib_model.batch import NULL, PADDING, RESERVED_ROWS, UNSEEN
from dib_model.settings import Settings, stored_settings
from dib_serving.encoder import Encoder
from pipelines.config import Config
from pipelines.engine.serving import ModelKey
from pipelines.runtime import storage
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.index import reading_settings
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

LARGE_WINDOW_ROWS, FULL_EVERY_DAYS = 1_000_000, 7


class Lineage(BaseModel):
    """What a model has learned from, together with the models that it continues."""

    settings: str  # from `lineage_settings`
    days: set[date]
    last_time: int  # of the latest row, in epoch microseconds

    def save(self, folder: str) -> None:
        content = self.model_dump(mode="json") | {"days": sorted(map(str, self.days))}
        storage.write(f"{folder}/{LINEAGE_FILE}", json.dumps(content).encode())


class Predecessor(NamedTuple):
    """The model that is continued."""

    folder: str
    lineage: Lineage
    settings: Settings  # as it was trained, with those that depend on the data filled in
    window_rows: int  # the rows that a training on the whole window would have now


def with_default_cadence(config: Config, rows_by_day: Mapping[date, int]) -> Config:
    """Fill in `train.full_every_days` if the log is large, judging by its latest days."""
    train = config.train
    rows = sum(rows_by_day[day] for day in sorted(rows_by_day)[-train.window_days :])
    is_suited = bool(config.log.time) and train.method == "dib" and rows >= LARGE_WINDOW_ROWS
    if train.full_every_days or not is_suited:
        return config
    return config.model_copy(update={"train": replace(train, full_every_days=FULL_EVERY_DAYS)})


def lineage_settings(config: Config) -> str:
    """Return a fingerprint of the settings that a model must share with the one that it
    continues."""
    recipe = config.train.recipe | {"workers": None}
    log = reading_settings(config, None)
    return fingerprint(FORMAT, recipe, log, config.fields, config.dimensions, config.stats)


def predecessor(
    config: Config, day: date, previous: ModelKey, left_out: Collection[date], window_rows: int
) -> Predecessor | str:
    """Return the `previous` model if that of `day` may continue it, or else the reason why not.

    `left_out` are the days of the window that nothing may learn from.
    """
    folder, every = previous.folder(config.warehouse), config.train.full_every_days or 1
    if (previous.day.toordinal() - 1) // every < (day.toordinal() - 1) // every:
        return "it is due (train.full_every_days)"
    if not storage.exists(location := f"{folder}/{LINEAGE_FILE}"):
        return f"{previous.model_id} is from an earlier release"
    lineage = Lineage.model_validate_json(storage.read(location))
    if lineage.settings != lineage_settings(config):
        return f"{previous.model_id} has other settings"
    if unlearned := lineage.days.intersection(left_out):
        return f"{previous.model_id} has learned from {min(unlearned)}, which is now left out"
    settings = stored_settings(json.loads(load_description(folder, "model")))
    return Predecessor(folder, lineage, settings, window_rows)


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
