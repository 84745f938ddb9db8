"""The interface of a method, and the pieces that methods share."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from dib_model.backbones.base import Pass
from dib_model.batch import Batch, Layout
from dib_model.settings import Settings


class Outputs(NamedTuple):
    """What the model computed for a batch, from which a method makes its loss terms."""

    logits: Tensor  # [passes, rows]; as shown, unless the method is pairwise
    prior: Tensor  # [rows], the logit of a model that knows only how the row was shown
    blocks: Sequence[Tensor] = ()  # the embeddings, [rows, fields, block's dim] for each block


class Method:
    """A training loss, with the way in which it cuts each embedding into blocks.

    By default an embedding is one block, and all of it is served.
    """

    passes: Sequence[Pass] = ((0,),)  # the first is the one that is served
    learns = True  # False for a baseline that ranks by `offset` alone and is not trained
    in_pairs = False  # each row is followed by one with a sampled item: see `logged_and_sampled`
    is_pairwise = False  # it sees only clicks, and its logits are not chances
    copies_ranker = False  # the model adds a last block, r, that learns the logging ranker
    # Its first term is the served pass's cross entropy, and the rest weigh so little that most
    # steps may leave them out. Nothing but those terms reads the blocks that are not served.
    has_light_terms = False
    searched: Sequence[tuple[str, float, float]] = ()  # its own settings, with ranges for tuning

    def __init__(self, settings: Settings, layout: Layout) -> None:
        self.settings, self.layout = settings, layout
        self.mean_inverse_propensity = 1.0  # over the training window

    @classmethod
    def takes_outcomes(cls) -> bool:
        """Return whether it learns the chance of a click from logged rows, as heads need."""
        return cls.learns and not (cls.is_pairwise or cls.in_pairs)

    @property
    def blocks(self) -> Sequence[int]:
        """The dimensions of each block. Served blocks come first."""
        return (self.settings.dim,)

    @property
    def weights(self) -> dict[str, float]:
        """The name and weight of each term that `terms` returns, in its order."""
        return {"H(y|z)": 1.0}

    @property
    def popularity_weight(self) -> float:
        """The power of popularity by which scores are multiplied at serving, unless one is set."""
        return 0.0

    def terms(self, outputs: Outputs, batch: Batch) -> Sequence[Tensor]:
        """Return the unweighted loss terms, each with one value per row or per pair of rows.

        The training step adds β‖z‖² over the served blocks.
        """
        raise NotImplementedError

    def as_trained(self, blocks: Sequence[Tensor], batch: Batch) -> Sequence[Tensor]:
        """Return the blocks as the backbone sees them in training. By default they are
        unchanged."""
        return blocks

    def offset(self, blocks: Sequence[Tensor], batch: Batch) -> Tensor | float:
        """Return a term to add to every logit. It may depend only on the item and the period."""
        return 0.0

    def score(self, logit: Tensor) -> Tensor:
        """Turn a relevance logit into the score that is published."""
        return logit.sigmoid()


def method_named(name: str) -> type[Method]:
    """Import the module of this name in `dib_model.methods`, and return its method's class."""
    return import_module(f"dib_model.methods.{name}").METHOD


def logged_and_sampled(values: Tensor) -> tuple[Tensor, Tensor]:
    """Split [..., rows], whose logged and sampled rows alternate, into the logged and the
    sampled."""
    return values[..., 0::2], values[..., 1::2]


def cross_entropy(logit: Tensor, label: Tensor) -> Tensor:
    """Return the binary cross entropy of each logit, repeating the labels over any leading axes."""
    return binary_cross_entropy_with_logits(logit, label.expand_as(logit), reduction="none")


def capped(entropy: Tensor, outputs: Outputs, batch: Batch) -> Tensor:
    """Limit each row's `entropy` to the cross entropy of `outputs.prior`.

    This bounds a term that training maximises: it is pushed up only until it predicts no better
    than a model that knows nothing but how the row was shown.
    """
    return entropy.minimum(cross_entropy(outputs.prior, batch.label))


def cut(dim: int, share: float, least: int = 1) -> tuple[int, int]:
    """Split `dim` dimensions into two widths, of which the first is about `share` of them.

    The first is at least `least`, as long as that leaves the second at least 1.
    """
    first = min(max(round(dim * share), least), dim - 1)
    return first, dim - first
