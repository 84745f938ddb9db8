"""Estimates of the clicks that the ranker's slates would get in another order.

The estimate starts from the click model's chances, and corrects them by the logged clicks, weighted
by the new position's examination over the old one's. Where nobody leaves after a click and nobody
clicks on trust, that is inverse propensity scoring with a control variate. Its interval covers both
the sample of users and the errors of the click model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pipelines.stages.evaluate import click_model
from pipelines.stages.evaluate.bootstrap import resampled
from pipelines.stages.evaluate.click_model import MOST_CHANCE, MOST_LEAVING, TRUST_RANGE, Uncertain
from pipelines.stages.evaluate.estimators import max_weight
from pipelines.stages.stats.attention import Attention, attention, trusting_clicks
from pipelines.stages.stats.bradley_terry import Array

# These are uncertain besides the sample of users: the attention curve, through sampling and through
# selection, the share who leave, and the trust. Each is moved by `REACH` standard errors both ways.
DOUBTS, REACH = ("sampling", "selection", "leaving", "trust"), 2.0
SHARED_DOUBTS = ("selection", "trust")  # these may err alike in every context
LEAST_EXAMINATION = 0.005


@dataclass(frozen=True)
class ContextSlates:
    """The slates of one context, with that context's rows of `position_stats` as `curves`.

    `rows` are sorted by `slate` and `position`, and have `bucket`, `label` and `score`. A row's
    `place` is the number of its position's row in `curves`.
    """

    rows: pd.DataFrame
    curves: pd.DataFrame

    @cached_property
    def leaving(self) -> Uncertain:
        """Estimate the share of people who stop reading after a click."""
        return click_model.leaving_share(self.rows)

    def leaving_at(self, errors: float) -> float:
        """Return the share who leave after a click, moved by `errors` standard errors.

        It is never quite zero, since the expected clicks are divided by it.
        """
        return float(np.clip(self.leaving.value + errors * self.leaving.error, 1e-6, MOST_LEAVING))

    @cached_property
    def chances_and_trust(self) -> tuple[Array, Uncertain]:
        """Estimate each row's chance of a click, and the trust, given the estimated leaving."""
        return click_model.chances_and_trust(self.rows, self.curves, self.leaving_at(0))

    @cached_property
    def attention(self) -> Attention:
        """Return the attention by position, at the estimated leaving and trust."""
        return attention(self.curves, self.leaving_at(0), self.chances_and_trust[1].value)

    def new_places(self, score: pd.Series) -> NDArray:
        """Return the place that each row would have if its slate were sorted by falling `score`."""
        places = np.empty(len(score), int)
        ties = np.random.default_rng(0).random(len(score))
        places[np.lexsort((ties, -score, self.rows.slate))] = self.rows.place
        return places

    def clicks_at(self, new: NDArray, **errors: float) -> pd.DataFrame:
        """Estimate each row's part of the `clicks` if the rows stood at the places `new`.

        The result also has each row's importance `weight`, before clipping. `errors` says by how
        many standard errors to move any of the `DOUBTS`, as in `trust=2.0`.
        """
        rows, old, slate = self.rows, self.rows.place.to_numpy(), self.rows.slate.to_numpy()
        moved = dict.fromkeys(DOUBTS, 0.0) | errors
        chance, (trust, trust_error) = self.chances_and_trust
        leaving = self.leaving_at(moved["leaving"])
        trust = float(np.clip(trust + moved["trust"] * trust_error, *TRUST_RANGE))
        curve = attention(self.curves, leaving, trust)
        selection_error = curve.flatter_error if moved["selection"] > 0 else curve.steeper_error
        tilt = moved["sampling"] * curve.sampling_error + moved["selection"] * selection_error
        examination = np.maximum(curve.examination * np.exp(tilt), LEAST_EXAMINATION)
        trusting = trusting_clicks(self.curves, leaving, trust)

        weight = examination[new] / examination[old]
        unbounded = trusting[new] + weight * (chance - trusting[old])
        new_chance = unbounded.clip(0, MOST_CHANCE)

        # With h each row's chance, a slate expects (1 - Π(1 - leaving · h)) / leaving clicks.
        log_staying = pd.Series(np.log1p(-leaving * new_chance))
        of_slate = log_staying.groupby(slate).transform("sum")
        modelled = -np.expm1(of_slate) / leaving * log_staying / of_slate.clip(upper=-1e-300)
        slope = np.exp(of_slate - log_staying)

        # The mean of a row's residual is what its true chance exceeds `chance` by.
        log_stayed = pd.Series(np.log1p(-leaving * chance))
        reading = np.exp(log_stayed.groupby(slate).cumsum() - log_stayed)
        is_reading = 1 - leaving * click_model.clicks_above(rows).to_numpy()
        residual = rows.label.to_numpy() - is_reading * chance
        weight = slope * weight / reading
        correction = np.minimum(weight, max_weight(len(rows))) * residual
        clicks = modelled + slope * (unbounded - new_chance) + correction
        return pd.DataFrame({"clicks": clicks, "weight": weight}).set_axis(rows.index)

    def reordered(self, score: pd.Series) -> pd.DataFrame:
        """Return the rows with the columns that `totals` adds up, for slates sorted by `score`.

        `reordered` is a row's part of the estimated clicks. The columns `<doubt> down` and `<doubt>
        up` say how that changes if one of the `DOUBTS` is off by `REACH` standard errors.
        """
        new, label = self.new_places(score), self.rows.label
        best = self.clicks_at(new)
        shifts = {
            f"{doubt} {direction}": self.clicks_at(new, **{doubt: sign * REACH}).clicks
            - best.clicks
            for doubt in DOUBTS
            for direction, sign in (("down", -1), ("up", 1))
        }
        weight = best.weight.clip(upper=max_weight(len(label)))
        return self.rows.assign(
            rows=1,
            clicks=label,
            reordered=best.clicks,
            weight=weight,
            squares=weight**2,
            matched=1,
            cut=best.weight > weight,
            gain=weight * label,
            gain_squares=weight**2 * label,
            **shifts,
        )


def totals(reordered: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Add up each context's `reordered` rows, as observed and then for each resample.

    The column `ips` is the estimated click rate in the new order. Each resample also draws the
    errors in the `DOUBTS` anew. The same slates get the same draws in any order, so the totals of
    two orders are paired.
    """
    rows = pd.concat(reordered.values())
    sums = resampled(rows.loc[:, "rows":"gain_squares"].groupby(rows.bucket.to_numpy()).sum())
    rng, clicks = np.random.default_rng(1), sums.reordered.to_numpy(copy=True)
    for doubt in DOUBTS:
        shared = rng.standard_normal(len(sums) - 1)
        for context_rows in reordered.values():
            errors = shared if doubt in SHARED_DOUBTS else rng.standard_normal(len(shared))
            down, up = (context_rows[f"{doubt} {direction}"].sum() for direction in ("down", "up"))
            clicks[1:] += np.abs(errors) / REACH * np.where(errors < 0, down, up)
    return sums.assign(ips=clicks / sums.rows)
