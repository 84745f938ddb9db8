"""The Debiased Information Bottleneck (Liu et al.), equation 15:

(1-γ) H(y|z) - (γ-α) H(y|r) + γ H(y|z,r) + β‖z‖²
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, capped, cross_entropy, cut

Z, R = 0, 1
# `alpha_share` is α / γ, which keeps α below γ.
SEARCHED = (("gamma", 0.001, 0.2), ("alpha_share", 0.05, 0.99), ("beta", 1e-5, 0.1))


class PublishedDib(Method):
    passes = ((Z,), (R,), (Z, R))
    has_light_terms = True
    searched = SEARCHED

    @property
    def blocks(self) -> Sequence[int]:
        return cut(self.settings.dim, self.settings.z_share)

    @property
    def weights(self) -> dict[str, float]:
        gamma, alpha = self.settings.gamma, self.settings.alpha
        a, b, c = map(self.settings.has_term, "abc")
        return {"H(y|z)": (1 - gamma) * a, "H(y|r)": -(gamma - alpha) * b, "H(y|z,r)": gamma * c}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return each row's cross entropy given z, given r (capped), and given both."""
        given_z, given_r, given_both = cross_entropy(outputs.logits, batch.label)
        return given_z, capped(given_r, outputs, batch), given_both


METHOD = PublishedDib
