"""Exact metrics and calibration over all validation rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from dib_model.methods.base import cross_entropy


class Validation(NamedTuple):
    logloss: float  # after calibration
    auc: float | None  # None where the labels are of one class
    calibration: Tensor  # slope and intercept


def auc(score: Tensor, label: Tensor) -> float | None:
    """Return the chance that a positive outscores a negative, with a tie counted as half.

    Return None if the labels are all of one class.
    """
    _, group, counts = score.unique(return_inverse=True, return_counts=True)
    positives = torch.bincount(group, weights=label.double())
    negatives = counts - positives
    pairs = positives.sum() * negatives.sum()
    wins = positives @ (negatives.cumsum(0) - negatives / 2)
    return float(wins / pairs) if pairs else None


def platt(logit: Tensor, label: Tensor, fixed_slope: bool = False) -> Tensor:
    """Return the slope and intercept on `logit` that best fit the labels (Platt scaling).

    It takes damped Newton steps. A unit normal prior around the identity keeps few or one-sided
    labels from giving extremes. With `fixed_slope`, the slope stays 1.
    """
    logit, label = logit.double(), label.double()
    inputs = torch.stack([logit * (not fixed_slope), torch.ones_like(logit)], 1)
    # Logits that are all alike say nothing of what another would mean.
    has_slope = fixed_slope or bool(logit.min() < logit.max())
    identity = fit = logit.new_tensor([has_slope, 0.0])
    for _ in range(100):
        chance = (fit[0] * logit + fit[1]).sigmoid()
        gradient = inputs.T @ (chance - label) + fit - identity
        hessian = (inputs.T * (chance * (1 - chance))) @ inputs + torch.eye(2).to(logit)
        change = torch.linalg.solve(hessian, gradient)
        largest = (inputs @ change).abs().max()
        fit = fit - change * (largest.log1p() / largest).nan_to_num()
        if largest < 1e-9:
            break
    return fit


def validate(logit: Tensor, label: Tensor) -> Validation:
    """Calibrate the logits on these labels, and return the log loss, the AUC and the
    calibration."""
    logit, label = logit.double(), label.double()
    slope, intercept = calibration = platt(logit, label)
    logloss = cross_entropy(slope * logit + intercept, label).mean()
    return Validation(float(logloss), auc(logit, label), calibration)
