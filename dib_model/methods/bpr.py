"""Bayesian personalised ranking (Rendle et al., 2009): -log σ(f(u, i) - f(u, j)), for a clicked
item i and a sampled item j."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, halves


def ranking_loss(values: Tensor) -> Tensor:
    clicked, sampled = halves(values)
    return softplus(sampled - clicked)


class Bpr(Method):
    in_pairs = is_pairwise = True

    @property
    def weights(self) -> dict[str, float]:
        return {"BPR": 1.0}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        return [ranking_loss(outputs.logits[0])]

    def score(self, logit: Tensor) -> Tensor:
        """ELU + 1, which is positive, so that popularity can multiply it."""
        return logit.clamp(max=0).exp() + logit.relu()


METHOD = Bpr
