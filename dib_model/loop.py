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
    """What `fit` reports after each step."""

    epoch: int | None  # None is the refit on the validation rows
    share: float  # the share of the epoch that is done
    logloss: float | None  # the best on validation so far


def default_batch_size(rows: int) -> int:
    """Return a power of two that gives a small log 50 to 100 steps an epoch, and a larger one
    more."""
    return 2 ** int(math.log2(max(min(rows / 50, max(rows / 200, 2048), 4096), 16)))


def with_sampled_items(
    model: Model, training: Rows, validation: Rows, collectives: Collectives
) -> tuple[Rows, Rows, Rows]:
    """Add sampled items to the data sets, if the model needs them.

    Return the rows to train on, the validation rows as the refit trains on them, and the validation
    rows on which each epoch is evaluated.
    """
    if model.ranker:
        catalogue = Catalogue([training, validation], model.layout, collectives)
        training, refit_rows = (
            Sampled(rows, catalogue, 0, unshown_share=SAMPLED_SHARE)
            for rows in (training, validation)
        )
        return training, refit_rows, validation
    if not model.samples_items:
        return training, validation, validation
    method, negatives = model.method, model.settings.sampled_negatives
    catalogue = Catalogue([training, validation], model.layout, collectives)
    if method.is_pairwise:
        negatives = negatives or PAIRWISE_NEGATIVES
    evaluation_negatives = PAIRWISE_VALIDATION_NEGATIVES if method.is_pairwise else negatives
    return (
        Sampled(training, catalogue, negatives, method.is_pairwise, method.in_pairs),
        Sampled(validation, catalogue, negatives, method.is_pairwise, method.in_pairs),
        Sampled(validation, catalogue, evaluation_negatives, method.is_pairwise),
    )


def fit(
    model: Model,
    training: Rows,
    validation: Rows,
    collectives: Collectives,
    report: Callable[[Progress], None] = lambda _: None,
    checkpoints: Checkpoints | None = None,
) -> list[Epoch]:
    """Train the model in place on its device, calibrate it, and return the history of its epochs.

    Training resumes from `checkpoints` if they hold a state, and stops early when the validation
    log loss stalls. The model keeps the best epoch's averaged weights. With `refit`, it then makes
    one pass over the validation rows.
    """
    settings = model.settings
    training, refit_rows, evaluation_rows = with_sampled_items(
        model, training, validation, collectives
    )
    batch_size = settings.batch_size or default_batch_size(len(training))
    steps = settings.epochs * len(training) // batch_size
    stepper = stepper_for(model, collectives, len(training), steps)
    average = Average(model, len(training))
    state, checkpoints = TrainState(stepper, average), checkpoints or Checkpoints()
    if saved := checkpoints.load():
        state.restore(saved)

    def train(rows: Rows, is_refit: bool = False) -> None:
        """Make one pass over `rows`, skipping the steps that a restored state has already taken."""
        epoch = len(state.history) + 1
        best = state.best_logloss if state.history else None
        batches = islice(rows.batches(batch_size, settings.seed, epoch), state.steps, None)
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
        result = validate(*logits_and_labels(average.model, evaluation_rows, collectives))
        state.end_epoch(len(training), result)
    model.load_state_dict(state.best)
    calibration = state.calibration

    # Calibrate `probability` on the logged rows alone, unless those are all clicks.
    if evaluation_rows is not validation:
        logit, label = logits_and_labels(model, validation, collectives)
        if not label.all():
            evaluation_rows, calibration = validation, platt(logit, label)
    if settings.refit and model.method.learns:
        average.restart(len(refit_rows))
        train(refit_rows, is_refit=True)
        model.load_state_dict(average.model.state_dict())
        # The model has now trained on the validation rows, so fit only the intercept to them.
        logit, label = logits_and_labels(model, evaluation_rows, collectives)
        calibration[1] = platt(calibration[0] * logit, label, fixed_slope=True)[1]
    calibration[1] += math.log(settings.negative_share)
    model.calibration.copy_(calibration)
    return state.history


@torch.no_grad()
def logits_and_labels(model: Model, rows: Rows, collectives: Collectives) -> tuple[Tensor, Tensor]:
    """Return the uncalibrated click logits, as shown, and the labels of all ranks' rows, on the
    CPU."""
    pairs = []
    for batch, _ in rows.batches(2**16, seed=0, epoch=0):
        batch = batch.to(model.device)
        pairs.append(torch.stack([model.logits(batch)[1], batch.label], 1))
        collectives.exchange({}, {})  # tells the heartbeat that this rank makes progress
    logit, label = collectives.exchange({}, {"validation": torch.cat(pairs).cpu()})[0].T
    if not logit.isfinite().all():
        raise DivergedError("validation scores are not finite")
    return logit, label
