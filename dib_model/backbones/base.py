"""What every backbone offers."""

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

    Being linear, a pair's are its user's plus its item's.
    """

    left: Tensor  # [rows, rank]
    right: Tensor  # [rows, rank]
    linear: Tensor  # [rows]
    hidden: Tensor  # [rows, width of the MLP's first layer, or 0]


class Backbone(nn.Module):
    has_factors = False  # optional: it makes top-K far faster
    # Of a backbone with an MLP: its first bias, and all that follows.
    deep_bias: Tensor
    tower: nn.Sequential

    def __init__(self, settings: Settings, layout: Layout, blocks: Sequence[int]) -> None:
        """`blocks` holds each block's share of an embedding's dimensions."""
        super().__init__()

    def forward(self, blocks: Sequence[Tensor], passes: Sequence[Pass]) -> Tensor:
        """[rows, fields, block's dim] for each block, to logits [passes, rows].

        Blocks that no pass keeps may be left off the end."""
        raise NotImplementedError

    def factors(self, blocks: Sequence[Tensor], kept: Pass) -> Factors:
        raise NotImplementedError

    def from_hidden(self, hidden: Tensor) -> Tensor:
        """[..., width] to the MLP's logit [...]."""
        return self.tower(hidden + self.deep_bias.to(hidden)).squeeze(-1)


def describes_entity(layout: Layout, *entities: str) -> Tensor:
    """[fields]: whether each describes one of `sides`."""
    return torch.tensor([entity in entities for entity in layout.entities])


def total(terms: Iterable[Tensor]) -> Tensor:
    return reduce(operator.add, terms)


def weights(fan_in: int, shapes: Sequence[tuple[int, ...]]) -> nn.ParameterList:
    """The pieces of one linear map, initialised as `nn.Linear` would initialise the whole."""
    bound = fan_in**-0.5
    return nn.ParameterList(torch.empty(shape).uniform_(-bound, bound) for shape in shapes)


def tower(widths: Sequence[int]) -> nn.Sequential:
    """An MLP from its first layer's pre-activation, of `widths[0]`, to one logit."""
    layers: list[nn.Module] = []
    for width, following in zip(widths, [*widths[1:], 1], strict=True):
        layers += [nn.ReLU(), nn.Linear(width, following)]
    return nn.Sequential(*layers)
