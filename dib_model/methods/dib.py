"""The Debiased Information Bottleneck (Liu et al.), equation 15:

(1-γ) H(y|z) - (γ-α) H(y|r) + γ H(y|z,r) + β‖z‖²
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy

Z, R = 0, 1


def capped(entropy: Tensor, outputs: Outputs, batch: Batch) -> Tensor:
    """Bound a term that is maximised: it is pushed until it is no better than the prior."""
    return entropy.minimum(cross_entropy(outputs.prior, batch.label))


class Dib(Method):
    passes = ((Z,), (R,), (Z, R))

    @property
    def blocks(self) -> Sequence[int]:
        dim = self.settings.dim
        z = min(max(round(dim * self.settings.z_share), 1), dim - 1)
        return z, dim - z

    @property
    def weights(self) -> dict[str, float]:
        gamma, alpha = self.settings.gamma, self.settings.alpha
        return {"H(y|z)": 1 - gamma, "H(y|r)": -(gamma - alpha), "H(y|z,r)": gamma}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        given_z, given_r, given_both = cross_entropy(outputs.logits, batch.label)
        return given_z, capped(given_r, outputs, batch), given_both


METHOD = Dib
