"""Relevance (Saito et al., 2020), the DIB paper's equation 23: y/P δ¹ + (1 - y/P) δ⁰.

δ¹ and δ⁰ are the losses had the label been 1 and 0. A click's loss has no lower bound, so it is
clipped at zero.
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy


class Relevance(Method):
    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        # Cross entropy is linear in the label.
        return [cross_entropy(outputs.logits[0], batch.label / batch.propensity).clamp(min=0)]


METHOD = Relevance
