"""Self-normalised IPS, the DIB paper's equation 22: Σ (loss / P) / Σ (1 / P).

The denominator is over all rows, not the batch, so it is the same on every rank.
"""

from dib_model.methods.ips import Ips


class Snips(Ips):
    @property
    def weights(self) -> dict[str, float]:
        return {"H(y|z)": 1 / self.mean_inverse_propensity}


METHOD = Snips
