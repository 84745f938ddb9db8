"""The same list for everyone: items by their clicks in the window. The score is clicks + 1."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method


class MostPop(Method):
    learns = False

    def offset(self, blocks: Sequence[Tensor], batch: Batch) -> Tensor:
        return batch.clicks.log1p()

    def score(self, logit: Tensor) -> Tensor:
        return logit.exp()


METHOD = MostPop
