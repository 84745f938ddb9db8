"""Popularity-bias deconfounding (Zhang et al., 2021): BPR on (ELU(f) + 1) · m^γ, with m the item's
popularity in the row's own period. Only ELU(f) + 1 is served."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Outputs
from dib_model.methods.bpr import Bpr, level, ranking_loss

LEAST_POPULARITY = 1e-3


class Pd(Bpr):
    searched = (("popularity_power", 0.01, 0.5),)
    default_power = 0.02

    @property
    def power(self) -> float:
        """The power γ of popularity: the configured one, or else the method's default."""
        configured = self.settings.popularity_power
        return self.default_power if configured is None else configured

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return for each pair the BPR loss on score · m^γ, and the penalty on the logits'
        level."""
        # A clicked item's m is never zero, so without a floor a zero would give the label away.
        popularity = batch.own_popularity.clamp(min=LEAST_POPULARITY)
        logits = outputs.logits[0]
        return ranking_loss(self.score(logits) * popularity**self.power), level(logits)


METHOD = Pd
