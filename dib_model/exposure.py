"""How a row was shown, kept apart from how much the user likes it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid


class PositionTerm(nn.Module):
    """A click needs the position to be examined and the item to be liked: p = θ · σ(logit).

    A term added to the logit instead cannot say that even a loved item is rarely seen low down,
    and leaves that for the embeddings to explain.
    """

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.examined = nn.Parameter(torch.zeros(positions))  # the logit of θ, by position code

    @torch.no_grad()
    def start_from(self, examination: Tensor) -> None:
        """`examination` is in (0, 1]."""
        self.examined.copy_((0.95 * examination).logit())

    def forward(self, logit: Tensor, position: Tensor) -> Tensor:
        """The logit of p."""
        examined = self.examined[position]
        return logsigmoid(examined) - torch.logaddexp(logsigmoid(-examined), -logit)
