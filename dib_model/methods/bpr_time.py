"""BPR(t)-pop (Anelli et al., 2017): BPR with a bias for each item in each period. The latest
period's is served."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dib_model.batch import ITEM_ID, Batch
from dib_model.methods.bpr import Bpr

PERIODS = 10  # older periods share the tenth's bias


class BprTime(Bpr):
    @property
    def blocks(self) -> Sequence[int]:
        return self.settings.dim, PERIODS

    def offset(self, blocks: Sequence[Tensor], batch: Batch) -> Tensor:
        """Return the item's bias in the row's period: the sum of its changes up to that period.

        The second block holds each period's change, so an untrained period keeps the last bias.
        """
        changes = blocks[1][:, self.layout.entities.index(ITEM_ID)]
        periods = torch.arange(PERIODS, device=changes.device)
        return (changes * (periods >= batch.period.clamp(max=PERIODS - 1)[:, None])).sum(1)


METHOD = BprTime
