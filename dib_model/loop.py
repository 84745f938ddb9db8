"""The one training loop: epochs, early stopping and calibration."""

import math
from collections.abc import Callable, Sequence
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
from dib_model.validation import counted, platt, validate

PAIRWISE_NEGATIVES, PAIRWISE_VALIDATION_NEGATIVES = 4, 8  # sampled items for each click
# One day's pass pays little of the prior's decay, which is what holds a rare id back in a full
# training. Smaller first steps do that instead.
CONTINUED_DAMPING = 4.0
CALIBRATING_BATCHES = 32  # about two million rows


class Progress(NamedTuple):
    """What `fit` reports after each step."""

    epoch: int | None  # None is the refit on the validation rows
    share: float  # the share of the epoch that is done
    logloss: float | None  # the best on validation so far


def default_batch_size(rows: int) -> int:
    """Return a power of two that gives a small log 50 to 100 steps an epoch, and a large one 2,000
    to 4,000, so that each of its many ranks has enough rows in a step."""
    for_small_log = max(min(rows / 50, max(rows / 200, 2048), 4096), 16)
    return 2 ** int(math.log2(max(for_small_log, rows / 2000)))


def with_sampled_items(
    model: Model, data: Sequence[Rows], collectives: Collectives
) -> tuple[Sequence[Rows], Rows]:
    """Add sampled items to the data sets, if the model needs them. The last one validates.

    Return each data set as it is trained on, and the last one as it is evaluated.
    """
    if not (model.ranker or model.samples_items):
        return data, data[-1]
    catalogue = Catalogue(data, model.layout, collectives)
    if model.ranker:
        return [Sampled(d, catalogue, 0, unshown_share=SAMPLED_SHARE) for d in data], data[-1]
    method, negatives = model.method, model.settings.sampled_negatives
    if method.is_pairwise:
        negatives = negatives or PAIRWISE_NEGATIVES
    evaluation_negatives = PAIRWISE_VALIDATION_NEGATIVES if method.is_pairwise else negatives
    return (
        [Sampled(d, catalogue, negatives, method.is_pairwise, method.in_pairs) for d in data],
        Sampled(data[-1], catalogue, evaluation_negatives, method.is_pairwise),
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
    settings, training_rows = model.settings, training
    (training, refit_rows), evaluation_rows = with_sampled_items(
        model, [training, validation], collectives
    )
    batch_size = settings.batch_size or default_batch_size(len(training))
    steps = settings.epochs * len(training) // batch_size
    stepper = stepper_for(model, collectives, len(training), steps)
    average = Average(model, len(training))
    state, checkpoints = TrainState(stepper, average), checkpoints or Checkpoints()
    if saved := checkpoints.load():
        state.restore(saved)

    epochs = settings.epochs if model.method.learns else 1
    while len(state.history) < epochs and state.stalled < settings.patience:
        if model.method.learns:
            train_pass(state, training, batch_size, report, checkpoints)
        result = validate(*logits_and_labels(average.model, evaluation_rows, collectives))
        state.end_epoch(len(training), result)
    model.load_state_dict(state.best)
    calibrate_and_refit(state, validation, refit_rows, evaluation_rows, batch_size, report)
    calibrate_heads(model, [training_rows, validation], collectives)
    return state.history


def train_pass(
    state: TrainState,
    rows: Rows,
    batch_size: int,
    report: Callable[[Progress], None],
    checkpoints: Checkpoints | None = None,
) -> None:
    """Make one pass over `rows`, skipping the steps that a restored state has already taken.

    A pass without `checkpoints` is a refit, and does not count as an epoch.
    """
    stepper, average, epoch = state.stepper, state.average, len(state.history) + 1
    best = state.best_logloss if state.history else None
    batches = rows.batches(batch_size, stepper.model.settings.seed, epoch)
    for batch, global_rows in islice(batches, state.steps, None):
        state.step(batch, global_rows)
        is_last = state.rows == len(rows)
        is_checked = is_last or state.steps % stepper.steps_per_check == 0
        if is_checked and not state.sums.isfinite().all():
            raise DivergedError("the loss is not finite")
        average.follow(stepper.rows_done, now=is_last)
        if checkpoints and checkpoints.is_due():
            checkpoints.save(state.dumps())
        report(Progress(epoch if checkpoints else None, state.rows / len(rows), best))
    average.model.table.fill_untrained(stepper.sparse.squares[:, 0])


def calibrate_and_refit(
    state: TrainState,
    validation: Rows,
    refit_rows: Rows,
    evaluation_rows: Rows,
    batch_size: int,
    report: Callable[[Progress], None],
) -> None:
    """Calibrate the model on rows that it has not seen and then, with `refit`, train on them once.

    The three data sets are the validation rows, and the two forms that `with_sampled_items` gives
    them. `state.calibration` must be the model's calibration on `evaluation_rows`.
    """
    model, collectives = state.stepper.model, state.stepper.collectives
    settings, calibration = model.settings, state.calibration
    # Calibrate `probability` on the logged rows alone, unless those are all clicks.
    if evaluation_rows is not validation:
        logit, label, count = logits_and_labels(model, validation, collectives)
        if not label.all():
            evaluation_rows, calibration = validation, platt(logit, label, count)
    if settings.refit and model.method.learns:
        state.average.restart(len(refit_rows))
        train_pass(state, refit_rows, batch_size, report)
        model.load_state_dict(state.average.model.state_dict())
        # The model has now trained on the validation rows, so fit only the intercept to them.
        logit, label, count = logits_and_labels(model, evaluation_rows, collectives)
        calibration[1] = platt(calibration[0] * logit, label, count, fixed_slope=True)[1]
    calibration[1] += math.log(settings.negative_share)
    model.calibration.copy_(calibration)
    model.table.squares = state.stepper.sparse.squares


def continue_training(
    model: Model,
    new_rows: Rows,
    window_rows: int,
    collectives: Collectives,
    report: Callable[[Progress], None] = lambda _: None,
) -> list[Epoch]:
    """Take a trained model further with one pass over `new_rows`, as its own refit did.

    The priors weigh as they would on a window of `window_rows`. Return a history of one epoch,
    whose validation figures are from before the pass, when the model had not yet seen the rows.
    """
    (refit_rows,), evaluation_rows = with_sampled_items(model, [new_rows], collectives)
    batch_size = model.settings.batch_size or default_batch_size(window_rows)
    stepper = stepper_for(model, collectives, window_rows, len(new_rows) // batch_size)
    stepper.sparse.damping = max(stepper.sparse.damping, CONTINUED_DAMPING)
    state = TrainState(stepper, Average(model, len(new_rows)))
    result = validate(*logits_and_labels(model, evaluation_rows, collectives))
    state.calibration = result.calibration
    calibrate_and_refit(state, new_rows, refit_rows, evaluation_rows, batch_size, report)
    calibrate_heads(model, [new_rows], collectives)
    return [state.finished_epoch(len(new_rows), result)]


@torch.no_grad()
def calibrate_heads(model: Model, data: Sequence[Rows], collectives: Collectives) -> None:
    """Scale each head so that its predictions add up to its outcome, on a sample of each data set.

    The validation day alone would not do, since few of its slow outcomes have arrived.
    """
    if not (heads := model.heads):
        return
    sums = torch.zeros(2, len(heads.unit), dtype=torch.float64)
    for rows in data:
        for batch, _ in islice(rows.batches(2**16, seed=0, epoch=0), CALIBRATING_BATCHES):
            logits = model.logits(batch := batch.to(model.device))
            expected = heads.expected(logits.heads, logits.log_look, logits.log_click)
            values = torch.stack([batch.outcomes * (batch.maturity > 0), expected * batch.maturity])
            weight = model.logged_rows(batch) * batch.log_weight.exp()[:, None]
            sums += (weight * values).double().sum(1).cpu()
            collectives.exchange({}, {})  # tells the heartbeat that this rank makes progress
    collectives.exchange({"outcomes": sums}, {})
    heads.calibrate(*sums.to(model.device))


@torch.no_grad()
def logits_and_labels(model: Model, rows: Rows, collectives: Collectives) -> Tensor:
    """Return the uncalibrated click logits as shown, their labels, and how many rows of all ranks
    have each such pair. The result is [3, pairs], on the CPU."""
    counts = torch.zeros(0, 3, dtype=torch.float64)
    for batch, _ in rows.batches(2**16, seed=0, epoch=0):
        logit = model.logits(batch.to(model.device)).shown.cpu()
        scored = torch.stack([logit, batch.label, batch.log_weight.exp()], 1)
        counts = counted(torch.cat([counts, scored]))
        collectives.exchange({}, {})  # tells the heartbeat that this rank makes progress
    counts = counted(collectives.exchange({}, {"validation": counts})[0])
    if not counts.isfinite().all():
        raise DivergedError("validation scores are not finite")
    return counts.T
