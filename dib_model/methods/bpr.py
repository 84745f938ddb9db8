"""Bayesian personalised ranking (Rendle et al., 2009): -log σ(f(u, i) - f(u, j)), for a clicked
item i and a sampled item j."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn.functional import softplus

from dib_model.batch import Batch
from dib_model.methods.base import Method, Outputs, logged_and_sampled

LEVEL_WEIGHT = 0.01


def ranking_loss(values: Tensor) -> Tensor:
    """Return -log σ(clicked - sampled) for each pair, from values of the two that alternate."""
    clicked, sampled = logged_and_sampled(values)
    return softplus(sampled - clicked)


def level(logits: Tensor) -> Tensor:
    """Return the squared logit of each sampled item, a penalty that holds it near zero.

    BPR sees only differences, so the level of the logits would drift. Popularity multiplies a
    score, so the level decides how much popularity matters: in PD, a large enough constant times
    m^γ explains all of the clicks, whatever γ is, and leaves f nothing.
    """
    return logged_and_sampled(logits)[1].square()


class Bpr(Method):
    in_pairs = is_pairwise = True

    @property
    def weights(self) -> dict[str, float]:
        return {"BPR": 1.0, "level": LEVEL_WEIGHT}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        return ranking_loss(outputs.logits[0]), level(outputs.logits[0])

    def score(self, logit: Tensor) -> Tensor:
        """Return ELU(logit) + 1, which is positive, so that popularity can multiply it."""
        return logit.clamp(max=0).exp() + logit.relu()


METHOD = Bpr
