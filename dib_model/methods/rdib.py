"""The relaxed DIB, equation 20, in which z = (z', s) and r = (r', s) share a part:

H(y|z',s) - γ H(y|z') - γ H(y|r') + α H(y|r',s) + γ H(y|z',r') + β‖z',s‖²
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, capped, cross_entropy, cut
from dib_model.methods.dib_published import SEARCHED

Z, S, R = 0, 1, 2


class RelaxedDib(Method):
    passes = ((Z, S), (Z,), (R,), (S, R), (Z, R))
    has_light_terms = True
    searched = SEARCHED

    @property
    def blocks(self) -> Sequence[int]:
        """The widths of z', s and r'."""
        served, r = cut(self.settings.dim, self.settings.z_share, least=2)
        return *cut(served, 1 - self.settings.shared_share), r

    @property
    def weights(self) -> dict[str, float]:
        gamma, alpha = self.settings.gamma, self.settings.alpha
        a, b, c = map(self.settings.has_term, "abc")
        return {
            "H(y|z',s)": a,
            "H(y|z')": -gamma * a,
            "H(y|r')": -gamma * b,
            "H(y|r',s)": alpha * b,
            "H(y|z',r')": gamma * c,
        }

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return each row's cross entropy in each pass. The two that are maximised are capped."""
        z_s, z, r, r_s, z_r = cross_entropy(outputs.logits, batch.label)
        return z_s, capped(z, outputs, batch), capped(r, outputs, batch), r_s, z_r


METHOD = RelaxedDib
