"""The same list for everyone: items by their popularity in the last period (Ji et al., 2020)."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.attention import log_popularity
from dib_model.batch import Batch
from dib_model.methods.most_pop import MostPop


class MostRecent(MostPop):
    def offset(self, blocks: Sequence[Tensor], batch: Batch) -> Tensor:
        return log_popularity(batch.popularity)


METHOD = MostRecent
