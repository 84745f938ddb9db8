"""The interface of a backbone, and the pieces that backbones share."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dib_model.batch import Layout
from dib_model.settings import Settings

# Each embedding is cut into blocks, such as z and r. A pass names the blocks that are not zeroed.
Pass = tuple[int, ...]


class Factors(NamedTuple):
    """Linear maps of the embeddings, such that logit = left · right + linear + from_hidden(hidden).

    Because they are linear, the factors of a pair are the user's factors plus the item's.
    """

    left: Tensor  # [rows, rank]
    right: Tensor  # [rows, rank]
    linear: Tensor  # [rows]
    hidden: Tensor  # [rows, width of the MLP's first layer, or 0]


class Backbone(nn.Module):
    """The network that turns the fields' embeddings into a logit."""

    has_factors = False  # whether it implements `factors`, which makes top-K far faster
    # A backbone with an MLP sets these: the first layer's bias, and the layers after it.
    deep_bias: Tensor
    tower: nn.Sequential

    def __init__(self, settings: Settings, layout: Layout, blocks: Sequence[int]) -> None:
        """Build the layers. `blocks` holds the number of embedding dimensions in each block."""
        super().__init__()

    def forward(self, blocks: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        """Return the logits [passes, rows], given [rows, fields, block's dim] for each block.

        Blocks that no pass keeps may be left off the end.
        """
        raise NotImplementedError

    def factors(self, blocks: Sequence[Tensor], kept: Pass) -> Factors:
        """Return the logit of the pass `kept` as `Factors`. It is valid only if `has_factors`."""
        raise NotImplementedError

    def from_hidden(self, hidden: Tensor) -> Tensor:
        """Finish the MLP: turn its first layer's product [..., width] into a logit [...]."""
        return self.tower(hidden + self.deep_bias.to(hidden)).squeeze(-1)


def describes_entity(layout: Layout, *entities: str) -> Tensor:
    """Return a mask [fields] of the fields that describe one of `entities`."""
    return torch.tensor([entity in entities for entity in layout.entities])


def total(terms: Iterable[Tensor]) -> Tensor:
    """Add up one or more tensors, without the extra addition to zero that `sum` makes."""
    return reduce(operator.add, terms)


def weights(fan_in: int, shapes: Sequence[tuple[int, ...]]) -> nn.ParameterList:
    """Return random parameters of these shapes, which are the pieces of one linear map.

    They are initialised as `nn.Linear` would initialise the whole map, of `fan_in` inputs.
    """
    bound = fan_in**-0.5
    return nn.ParameterList(torch.empty(shape).uniform_(-bound, bound) for shape in shapes)


def tower(widths: Sequence[int]) -> nn.Sequential:
    """Build the layers of an MLP from its first pre-activation, of width `widths[0]`, to one
    logit."""
    layers: list[nn.Module] = []
    for width, following in zip(widths, [*widths[1:], 1], strict=True):
        layers += [nn.ReLU(), nn.Linear(width, following)]
    return nn.Sequential(*layers)
