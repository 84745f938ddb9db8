"""What every method offers."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dib_model.backbones.base import Pass
from dib_model.batch import Batch
from dib_model.settings import Settings


class Outputs(NamedTuple):
    logits: Tensor  # [passes, rows], as shown: the position term is included
    prior: Tensor  # [rows], the logit of a model that knows only how the row was shown


class Method:
    """By default an embedding is one block, and all of it is served."""

    passes: Sequence[Pass] = ((0,),)  # the first is the one that is served

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.mean_inverse_propensity = 1.0  # over the training window

    @property
    def blocks(self) -> Sequence[int]:
        """The dimensions of each block. Served blocks come first."""
        return (self.settings.dim,)

    @property
    def weights(self) -> dict[str, float]:
        """The name and weight of each term that `terms` returns, in its order."""
        return {"H(y|z)": 1.0}

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Each loss term by row. The step adds β‖z‖² over the served blocks for every method."""
        raise NotImplementedError


def cross_entropy(logit: Tensor, label: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logit, label.expand_as(logit), reduction="none")


def capped(entropy: Tensor, outputs: Outputs, batch: Batch) -> Tensor:
    """Bound a term that is maximised: it is pushed until it is no better than the prior."""
    return entropy.minimum(cross_entropy(outputs.prior, batch.label))


def cut(dim: int, share: float, least: int = 1) -> tuple[int, int]:
    """Two parts of `dim`: about `share` of it but at `least` so many, and a rest of one or more."""
    first = min(max(round(dim * share), least), dim - 1)
    return first, dim - first
