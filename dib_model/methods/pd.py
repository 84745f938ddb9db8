"""Popularity-bias deconfounding (Zhang et al., 2021): BPR on (ELU(f) + 1) · m^γ, with m the item's
popularity in the row's own period. Only ELU(f) + 1 is served."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Outputs
from dib_model.methods.bpr import Bpr, ranking_loss


class Pd(Bpr):
    searched = (("popularity_power", 0.01, 0.5),)
    default_power = 0.02

    @property
    def power(self) -> float:
        given = self.settings.popularity_power
        return self.default_power if given is None else given

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        return [ranking_loss(self.score(outputs.logits[0]) * batch.own_popularity**self.power)]


METHOD = Pd
