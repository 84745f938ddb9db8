"""Asymmetric tri-training (Saito, 2020). Two models learn from the log. Where they agree on a
sampled row to within ε, the first one's prediction is its label. The third model, which is served,
learns from those rows alone. The stages run together, not one after another."""

from collections.abc import Sequence

from torch import Tensor

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy, logged_and_sampled


class TriTraining(Method):
    passes = ((0,), (1,), (2,))
    in_pairs = True
    searched = (("agreement", 0.01, 1),)

    @property
    def blocks(self) -> Sequence[int]:
        return [self.settings.dim] * 3

    @property
    def weights(self) -> dict[str, float]:
        return {"H(ŷ|z)": 1.0, "H(y|first) + H(y|second)": 1.0}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return the served model's loss on the sampled row where the other two models agree, and
        those two models' loss on the logged row."""
        (logged, sampled), (label, _) = (
            logged_and_sampled(outputs.logits),
            logged_and_sampled(batch.label),
        )
        first, second = sampled[1:].detach().sigmoid()
        agree = (first - second).abs() <= self.settings.agreement
        return cross_entropy(sampled[0], first) * agree, cross_entropy(logged[1:], label).sum(0)


METHOD = TriTraining
