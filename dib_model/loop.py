"""The one training loop: epochs, early stopping and calibration."""

import math
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from dib_model.averaging import Average
from dib_model.batch import Rows
from dib_model.collectives import Collectives
from dib_model.graphed_step import stepper_for
from dib_model.model import Model
from dib_model.ranker_copy import SAMPLED_SHARE
from dib_model.sampling import Catalogue, Sampled
from dib_model.step import DivergedError
from dib_model.train_state import Checkpoints, Epoch, TrainState
from dib_model.validation import platt, validate

PAIRWISE_NEGATIVES, PAIRWISE_VALIDATION_NEGATIVES = 4, 8  # sampled items for each click


class Progress(NamedTuple):
    epoch: int | None  # None is the refit on the validation rows
    share: float  # of the epoch that is done
    logloss: float | None  # the best on validation so far


def default_batch_size(rows: int) -> int:
    """A power of two that gives a small log 50 to 100 steps an epoch, and a larger one more."""
    return 2 ** int(math.log2(max(min(rows / 50, max(rows / 200, 2048), 4096), 16)))


def with_sampled_items(
    model: Model, training: Rows, validation: Rows, collectives: Collectives
) -> tuple[Rows, Rows, Rows]:
    """The training and validation rows as the method learns from them, and those that judge it."""
    if model.ranker:
        catalogue = Catalogue([training, validation], model.layout, collectives)
        training, latest = (
            Sampled(rows, catalogue, 0, unshown_share=SAMPLED_SHARE)
            for rows in (training, validation)
        )
        return training, latest, validation
    if not model.samples_items:
        return training, validation, validation
    method, negatives = model.method, model.settings.sampled_negatives
    catalogue = Catalogue([training, validation], model.layout, collectives)
    if method.is_pairwise:
        negatives = negatives or PAIRWISE_NEGATIVES
    judging = PAIRWISE_VALIDATION_NEGATIVES if method.is_pairwise else negatives
    return (
        Sampled(training, catalogue, negatives, method.is_pairwise, method.in_pairs),
        Sampled(validation, catalogue, negatives, method.is_pairwise, method.in_pairs),
        Sampled(validation, catalogue, judging, method.is_pairwise),
    )


def fit(
    model: Model,
    training: Rows,
    validation: Rows,
    collectives: Collectives,
    report: Callable[[Progress], None] = lambda _: None,
    checkpoints: Checkpoints | None = None,
) -> list[Epoch]:
    """Train in place on the model's device, leaving the best epoch's weights."""
    settings = model.settings
    training, latest, judging = with_sampled_items(model, training, validation, collectives)
    size = settings.batch_size or default_batch_size(len(training))
    steps = settings.epochs * len(training) // size
    stepper = stepper_for(model, collectives, len(training), steps)
    average = Average(model, len(training))
    state, checkpoints = TrainState(stepper, average), checkpoints or Checkpoints()
    if saved := checkpoints.load():
        state.restore(saved)

    def train(rows: Rows, is_refit: bool = False) -> None:
        epoch = len(state.history) + 1
        best = state.best_logloss if state.history else None
        batches = islice(rows.batches(size, settings.seed, epoch), state.steps, None)
        for batch, global_rows in batches:
            state.step(batch, global_rows)
            is_last = state.rows == len(rows)
            is_checked = is_last or state.steps % stepper.steps_per_check == 0
            if is_checked and not state.sums.isfinite().all():
                raise DivergedError("the loss is not finite")
            average.follow(stepper.rows_done, now=is_last)
            if not is_refit and checkpoints.is_due():
                checkpoints.save(state.dumps())
            report(Progress(None if is_refit else epoch, state.rows / len(rows), best))
        average.model.table.fill_untrained(stepper.sparse.squares[:, 0])

    epochs = settings.epochs if model.method.learns else 1
    while len(state.history) < epochs and state.stalled < settings.patience:
        if model.method.learns:
            train(training)
        result = validate(*logits_and_labels(average.model, judging, collectives))
        state.end_epoch(len(training), result)
    model.load_state_dict(state.best)
    calibration = state.calibration

    # `probability` is of the logged rows, unless those are all clicks.
    if judging is not validation:
        logit, label = logits_and_labels(model, validation, collectives)
        if not label.all():
            judging, calibration = validation, platt(logit, label)
    if settings.refit and model.method.learns:
        average.restart(len(latest))
        train(latest, is_refit=True)
        model.load_state_dict(average.model.state_dict())
        # The validation rows are now known to the model: good for the level, not for the slope.
        logit, label = logits_and_labels(model, judging, collectives)
        calibration[1] = platt(calibration[0] * logit, label, fixed_slope=True)[1]
    calibration[1] += math.log(settings.negative_share)
    model.calibration.copy_(calibration)
    return state.history


@torch.no_grad()
def logits_and_labels(model: Model, rows: Rows, collectives: Collectives) -> tuple[Tensor, Tensor]:
    """Of the served component as shown, over the rows of all ranks, on the CPU."""
    pairs = []
    for batch, _ in rows.batches(2**16, seed=0, epoch=0):
        batch = batch.to(model.device)
        pairs.append(torch.stack([model.logits(batch)[1], batch.label], 1))
        collectives.exchange({}, {})  # a sign of life
    logit, label = collectives.exchange({}, {"validation": torch.cat(pairs).cpu()})[0].T
    if not logit.isfinite().all():
        raise DivergedError("validation scores are not finite")
    return logit, label
