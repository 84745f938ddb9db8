"""An examination curve from the flows between positions, which `positions.py` counts."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
TREND_SPREAD, ANY_SLOPE = 0.3, 2.0


def log_depth(count: int) -> Array:
    """The logarithm of each position's number, scaled to run from 0 to 1."""
    return np.log1p(np.arange(count)) / np.log(max(count, 2))


def covariances(count: int) -> tuple[Array, Array]:
    """Of errors in log examination: independent ones, and ones that grow down the page.

    A ranker's distortion is of the second kind, so little clean evidence is needed to remove it.
    """
    steep_at_top = log_depth(count)
    shapes = np.stack([np.linspace(0, 1, count), steep_at_top, 1 - steep_at_top[::-1]], 1)
    return np.eye(count), TREND_SPREAD**2 * shapes @ shapes.T


def slope_covariance(count: int) -> Array:
    """The covariance of a prior that leaves the steepness of the curve to the evidence."""
    return ANY_SLOPE**2 * np.outer(log_depth(count), log_depth(count))


def refine(
    prior: Array, flow: Array, covariance: Array, may_be_right: bool = False
) -> tuple[Array, Array]:
    """The most probable examination, with the first position's at 1, by Newton's method, and the
    posterior variance of its log.

    `flow[p, q]` counts p's wins over q in a Bradley-Terry model, doubled since a stratum of two
    rows gives its click half a flow. The log of the result is normal around the log of `prior`.
    If that `may_be_right` already, the change is scaled by the posterior chance that it is not.
    """
    wins, games = 2 * flow, 2 * (flow + flow.T)
    gap = np.zeros(len(prior))
    for _ in range(100):
        estimate = prior * np.exp(gap)
        chance = estimate[:, None] / np.add.outer(estimate, estimate)
        information = games * chance * chance.T
        hessian = np.diag(information.sum(1)) - information
        pull = hessian @ gap + (wins - games * chance).sum(1)
        change = covariance @ np.linalg.solve(np.eye(len(prior)) + hessian @ covariance, pull) - gap
        gap += change / max(np.abs(change).max(), 1)
        if np.abs(change).max() < 1e-9:
            break
    narrowing, is_wrong = np.eye(len(prior)) + hessian @ covariance, 1.0
    if may_be_right:
        log_bayes_factor = (pull @ gap - np.linalg.slogdet(narrowing)[1]) / 2
        is_wrong = (1 + np.tanh(log_bayes_factor / 2)) / 2
    posterior, taken = covariance @ np.linalg.inv(narrowing), gap * is_wrong
    spread = (posterior.diagonal() - 2 * posterior[0] + posterior[0, 0]).clip(0)
    variance = is_wrong * (spread + (1 - is_wrong) * (gap - gap[0]) ** 2)
    return prior * np.exp(taken - taken[0]), variance
