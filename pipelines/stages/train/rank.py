"""The work of each rank: build the model, train it on the rank's shards, and save it."""

import math
import time
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

from dib_model.batch import LogTotals
from dib_model.settings import Settings
from pipelines.stages.train.continuing import Predecessor, take_over
from pipelines.stages.train.device import task_device
from pipelines.stages.train.launcher import Send
from pipelines.stages.train.settings import Train
from pipelines.stages.train.shards import ShardSet
from pipelines.stages.train.store import FORMAT, load_encoder, save_weights
from pipelines.stages.train.warm_start import inherit

if TYPE_CHECKING:
    from dib_model.collectives import Collectives

NEGATIVES_FOR_CLICKS_ALONE = 4
NEWS_SECONDS = 0.25
SHARDED_FROM_VALUES = 2**26  # 256 MB. A smaller table does not repay the further exchanges


def learns_pointwise(settings: Settings) -> bool:
    """Return whether the method learns from single rows, and so needs some with no click."""
    from dib_model.methods.base import method_named

    method = method_named(settings.method)
    return method.learns and not method.is_pairwise


@dataclass(frozen=True)
class Training:
    """Holds all that a rank needs to train a model.

    It is built on the driver, which need not import torch, and is called on each rank.
    """

    settings: Train
    training: ShardSet
    validation: ShardSet
    folder: str  # holds the encoder, and receives the weights
    totals: LogTotals
    conformity: float  # the estimate, which is used unless the settings give a value
    validation_day: date | None  # None if a share of the rows validates
    table_versions: dict[str, int]
    previous: str | None  # the folder of the model for a warm start
    continued: Predecessor | None = None  # if set, only `validation` is used: it has the new rows
    checkpoints: str | None = None  # a folder that outlives a killed run

    def resolved_settings(self) -> Train:
        """Return the settings to train with, after filling in those that depend on the data.

        Those are `refit`, `conformity`, and `sampled_negatives` for a log that has only clicks.
        """
        settings = self.settings
        if self.continued:
            earlier = self.continued.settings
            return replace(
                settings, conformity=earlier.conformity, sampled_negatives=earlier.sampled_negatives
            )
        if settings.uniform_validation_share:  # those rows only choose the model
            settings = replace(settings, refit=False)
        if settings.conformity is None or not settings.debiases:
            settings = replace(settings, conformity=self.conformity * settings.debiases)
        is_clicks_alone = self.totals.clicks == self.totals.rows
        if is_clicks_alone and not settings.sampled_negatives and learns_pointwise(settings):
            settings = replace(settings, sampled_negatives=NEGATIVES_FOR_CLICKS_ALONE)
        return settings

    def __call__(self, collectives: Collectives, send: Send) -> list[dict]:
        """Train on this rank, save the weights in `folder`, and return each epoch's record."""
        from dib_model import checkpoint
        from dib_model.collectives import Collectives
        from dib_model.loop import Progress, continue_training
        from dib_model.model import Model
        from dib_model.refit import trained
        from dib_model.train_state import Checkpoints
        from pipelines.stages.train.checkpoints import StoredCheckpoints
        from pipelines.stages.train.reader import Shard

        encoder = load_encoder(self.folder)
        layout = encoder.layout

        is_large = layout.offsets[-1] * self.settings.dim >= SHARDED_FROM_VALUES
        is_sharded = is_large if self.settings.shard_table is None else self.settings.shard_table
        owners = collectives if is_sharded else Collectives()
        saves = is_sharded or collectives.rank == 0

        def new_model(settings: Settings) -> Model:
            model = Model(settings, layout, owners=owners)
            if self.continued:
                take_over(model, encoder, self.continued.folder)
            else:
                model.start_from(self.totals)
            model.method.mean_inverse_propensity = self.training.weight / self.training.rows
            if self.previous:
                inherit(model, encoder, self.previous)
            return model.to(task_device(self.settings.device))

        training, validation = (
            Shard(shard_set, collectives.rank, sum(layout.widths))
            for shard_set in (self.training, self.validation)
        )
        sent = 0.0

        def report(progress: Progress) -> None:
            nonlocal sent
            if collectives.rank == 0 and time.monotonic() - sent > NEWS_SECONDS:
                send(progress._asdict())
                sent = time.monotonic()

        def checkpoints(name: str) -> Checkpoints:
            if not self.checkpoints:
                return Checkpoints()
            seconds = self.settings.checkpoint_seconds if saves else math.inf
            return StoredCheckpoints(f"{self.checkpoints}/{name}-{FORMAT}", seconds, owners)

        settings = self.resolved_settings()
        if self.continued:
            model, window_rows = new_model(settings), self.continued.window_rows
            history = continue_training(model, validation, window_rows, collectives, report)
        else:
            model, history = trained(
                new_model, settings, training, validation, collectives, report, checkpoints
            )
        if saves:
            save_weights(self.folder, owners.rank, *checkpoint.dumps(model))
        return [asdict(epoch) for epoch in history]
