"""The default: DIB's split of each embedding, in which the biased part r explains exposure.

z learns from the clicks, and r learns a copy of the logging ranker (`dib_model.ranker_copy`).
The loss that the paper gives is the method `dib_published`.
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import ITEM_ID, Batch
from dib_model.methods.base import cut
from dib_model.methods.pointwise import Pointwise

BIAS_SCALE = 2.0


class Dib(Pointwise):
    copies_ranker = True

    @property
    def blocks(self) -> Sequence[int]:
        """The widths of z and of the item's bias. The model adds r, of `ranker_dim` dimensions."""
        return cut(self.settings.dim, self.settings.z_share)[0], 1

    def offset(self, blocks: Sequence[Tensor], batch: Batch) -> Tensor:
        """Return the item's bias. Its prior is weak, so an item's clicks can overrule the
        ranker."""
        return BIAS_SCALE * blocks[1][:, self.layout.entities.index(ITEM_ID), 0]


METHOD = Dib
