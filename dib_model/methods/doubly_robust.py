"""Doubly robust joint learning (Wang et al., 2019). A second model imputes each label, which gives
an imputed loss ê beside the true loss e:

Σ over all pairs of ê + Σ over logged rows of (e - ê) / P

A sampled row stands for the mean of 1 / P pairs, and the whole is divided by that mean.
"""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy, logged_and_sampled


class DoublyRobust(Method):
    passes = ((0,), (1,))
    in_pairs = True

    @property
    def blocks(self) -> Sequence[int]:
        return [self.settings.dim] * 2

    @property
    def weights(self) -> dict[str, float]:
        scale = 1 / self.mean_inverse_propensity
        return {"ê": 1.0, "(e-ê)/P": scale, "H(y|imputer)/P": scale}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return ê of the sampled row, and (e - ê) / P and the imputer's loss / P of the logged
        one."""
        served, imputer = outputs.logits
        logged, sampled = logged_and_sampled(cross_entropy(served, imputer.detach().sigmoid()))
        (error, imputers_error), _ = logged_and_sampled(cross_entropy(outputs.logits, batch.label))
        propensity, _ = logged_and_sampled(batch.propensity)
        return sampled, (error - logged) / propensity, imputers_error / propensity


METHOD = DoublyRobust
