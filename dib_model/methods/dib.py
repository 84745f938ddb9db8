"""The default: DIB's split of each embedding, in which the biased part r explains exposure.

z learns from the clicks, and r learns a copy of the logging ranker (`dib_model.ranker_copy`).
The loss that the paper gives is the method `dib_published`.
"""

from collections.abc import Sequence

from dib_model.methods.base import cut
from dib_model.methods.pointwise import Pointwise


class Dib(Pointwise):
    copies_ranker = True

    @property
    def blocks(self) -> Sequence[int]:
        """z. The model adds r, of `ranker_dim` dimensions."""
        return cut(self.settings.dim, self.settings.z_share)[:1]


METHOD = Dib
