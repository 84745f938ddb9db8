"""Metrics and calibration over all validation rows, from counts of their rounded logits."""

from typing import NamedTuple

import torch
from torch import Tensor

from dib_model.methods.base import cross_entropy

STEPS_PER_LOGIT = 2**14  # so fine that rounding moves a metric by far less than its noise


class Validation(NamedTuple):
    logloss: float  # after calibration
    auc: float | None  # None where the labels are of one class
    calibration: Tensor  # slope and intercept


def counted(rows: Tensor) -> Tensor:
    """Merge those of `rows`, [n, 3] as logit, label and count, that have one label and round to one
    logit. The result's length is thus bounded, however many rows it stands for."""
    logit, label, count = rows.double().T
    keys, group = (2 * (logit * STEPS_PER_LOGIT).round() + label).unique(return_inverse=True)
    counts = torch.zeros_like(keys).index_add_(0, group, count)
    return torch.stack([(keys // 2) / STEPS_PER_LOGIT, keys % 2, counts], 1)


def auc(score: Tensor, label: Tensor, count: Tensor | int = 1) -> float | None:
    """Return the chance that a positive outscores a negative, with a tie counted as half.

    Each entry stands for `count` rows. Return None if the labels are all of one class.
    """
    _, group = score.unique(return_inverse=True)
    positives = torch.bincount(group, weights=label.double() * count)
    negatives = torch.bincount(group, weights=(1 - label.double()) * count)
    pairs = positives.sum() * negatives.sum()
    wins = positives @ (negatives.cumsum(0) - negatives / 2)
    return float(wins / pairs) if pairs else None


def platt(
    logit: Tensor, label: Tensor, count: Tensor | int = 1, fixed_slope: bool = False
) -> Tensor:
    """Return the slope and intercept on `logit` that best fit the labels (Platt scaling).

    Each entry stands for `count` rows. It takes damped Newton steps. A unit normal prior around the
    identity keeps few or one-sided labels from giving extremes. With `fixed_slope`, the slope stays
    1.
    """
    logit, label = logit.double(), label.double()
    inputs = torch.stack([logit * (not fixed_slope), torch.ones_like(logit)], 1)
    # Logits that are all alike say nothing of what another would mean.
    has_slope = fixed_slope or bool(logit.min() < logit.max())
    identity = fit = logit.new_tensor([has_slope, 0.0])
    for _ in range(100):
        chance = (fit[0] * logit + fit[1]).sigmoid()
        gradient = inputs.T @ (count * (chance - label)) + fit - identity
        hessian = (inputs.T * (count * chance * (1 - chance))) @ inputs + torch.eye(2).to(logit)
        change = torch.linalg.solve(hessian, gradient)
        largest = (inputs @ change).abs().max()
        fit = fit - change * (largest.log1p() / largest).nan_to_num()
        if largest < 1e-9:
            break
    return fit


def validate(logit: Tensor, label: Tensor, count: Tensor) -> Validation:
    """Calibrate the columns from `counted`, and return the log loss, the AUC and the
    calibration."""
    slope, intercept = calibration = platt(logit, label, count)
    logloss = cross_entropy(slope * logit + intercept, label) @ count / count.sum()
    return Validation(float(logloss), auc(logit, label, count), calibration)
