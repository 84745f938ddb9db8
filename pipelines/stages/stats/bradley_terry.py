"""Fit an examination curve to the flows between positions, which `positions.py` counts."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
TREND_SPREAD, ANY_SLOPE = 0.3, 2.0


def log_depth(count: int) -> Array:
    """Return the logarithms of the positions 1 to `count`, scaled to run from 0 to 1."""
    return np.log1p(np.arange(count)) / np.log(max(count, 2))


def covariances(count: int) -> tuple[Array, Array]:
    """Return two prior covariance matrices for errors in the log examination of `count` positions.

    The first is for independent errors, and the second for errors that grow down the page. A
    ranker's distortion is of the second kind, so little clean evidence is needed to remove it.
    """
    steep_at_top = log_depth(count)
    shapes = np.stack([np.linspace(0, 1, count), steep_at_top, 1 - steep_at_top[::-1]], 1)
    return np.eye(count), TREND_SPREAD**2 * shapes @ shapes.T


def slope_covariance(count: int) -> Array:
    """Return the covariance of a prior that leaves the steepness of the curve to the evidence."""
    return ANY_SLOPE**2 * np.outer(log_depth(count), log_depth(count))


def refine(
    prior: Array, flow: Array, covariance: Array, may_be_right: bool = False
) -> tuple[Array, Array]:
    """Update the examination curve `prior` with the evidence in `flow`, by Newton's method.

    Return the most probable curve, with the first position at 1, and the posterior variance of its
    logarithm. The prior is that this logarithm is normal around that of `prior`, with `covariance`.

    `flow[p, q]` counts p's wins over q in a Bradley-Terry model. It is doubled, since a stratum of
    two rows gives its click half a flow. If `prior` `may_be_right` already, the change is scaled by
    the posterior chance that it is not.
    """
    wins, games = 2 * flow, 2 * (flow + flow.T)
    log_shift = np.zeros(len(prior))
    for _ in range(100):
        estimate = prior * np.exp(log_shift)
        chance = estimate[:, None] / np.add.outer(estimate, estimate)
        information = games * chance * chance.T
        hessian = np.diag(information.sum(1)) - information
        pull = hessian @ log_shift + (wins - games * chance).sum(1)
        step = (
            covariance @ np.linalg.solve(np.eye(len(prior)) + hessian @ covariance, pull)
            - log_shift
        )
        log_shift += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-9:
            break
    narrowing, chance_wrong = np.eye(len(prior)) + hessian @ covariance, 1.0
    if may_be_right:
        log_bayes_factor = (pull @ log_shift - np.linalg.slogdet(narrowing)[1]) / 2
        chance_wrong = (1 + np.tanh(log_bayes_factor / 2)) / 2
    posterior, applied_shift = covariance @ np.linalg.inv(narrowing), log_shift * chance_wrong
    spread = (posterior.diagonal() - 2 * posterior[0] + posterior[0, 0]).clip(0)
    variance = chance_wrong * (spread + (1 - chance_wrong) * (log_shift - log_shift[0]) ** 2)
    return prior * np.exp(applied_shift - applied_shift[0]), variance
