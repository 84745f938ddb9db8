"""How a row was shown, kept apart from how much the user likes it.

A click needs the item to be noticed and to be liked: p = θ(position) · m^γ · σ(logit), with m the
item's popularity. A term added to the logit instead cannot say that even a loved item is rarely
seen low down, and leaves that for the embeddings to explain.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from dib_model.batch import POPULARITY_FLOOR


class PositionTerm(nn.Module):
    def __init__(self, positions: int) -> None:
        super().__init__()
        self.examined = nn.Parameter(torch.zeros(positions))  # the logit of θ, by position code

    @torch.no_grad()
    def start_from(self, examination: Tensor) -> None:
        """`examination` is in (0, 1]."""
        self.examined.copy_((0.95 * examination).logit())

    def forward(self, position: Tensor) -> Tensor:
        """log θ."""
        return logsigmoid(self.examined[position])


def log_popularity(popularity: Tensor) -> Tensor:
    """log m, at most zero."""
    return ((popularity + POPULARITY_FLOOR) / (1 + POPULARITY_FLOOR)).log().clamp(max=0)


def thinned(logit: Tensor, log_chance: Tensor) -> Tensor:
    """The logit of chance · σ(logit)."""
    return log_chance - torch.logaddexp((-log_chance.expm1()).log(), -logit)
