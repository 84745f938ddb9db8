"""The counterfactual variational information bottleneck (Wang et al., 2020). With q the prediction
for a logged row and q' that for a sampled one:

H(y, q) + α H(q, q') + γ q log q
"""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import logsigmoid

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, cross_entropy, logged_and_sampled


class Cvib(Method):
    in_pairs = True
    searched = (("auxiliary_weight", 0.003, 1), ("penalty_weight", 0.001, 1))

    @property
    def weights(self) -> dict[str, float]:
        alpha, gamma = self.settings.auxiliary_weight, self.settings.penalty_weight
        return {"H(y|z)": 1.0, "H(q,q')": alpha, "q log q": gamma}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return H(y, q), H(q, q') and q log q for each pair of a logged and a sampled row."""
        (logged, sampled), (label, _) = (
            logged_and_sampled(outputs.logits[0]),
            logged_and_sampled(batch.label),
        )
        q = logged.sigmoid()
        return cross_entropy(logged, label), cross_entropy(sampled, q), q * logsigmoid(logged)


METHOD = Cvib
