"""How a row was shown, kept apart from how much the user likes it."""

import os
import torch
from torch import Tensor, nn


class PositionTerm(nn.Module):
    def __init__(self, positions: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(positions))
        self.seen = nn.Parameter(torch.zeros(positions))
        self.mode = os.environ.get("MODE", "add")

    def start_from(self, examination: Tensor) -> None:
        with torch.no_grad():
            if self.mode == "add":
                self.shift.copy_(examination.log())
            else:
                self.seen.copy_((examination * 0.95).logit())

    def forward(self, logit: Tensor, position: Tensor) -> Tensor:
        if self.mode == "add":
            return logit + self.shift[position]
        if self.mode == "both":
            logit = logit + self.shift[position]
        s = self.seen[position]
        ls = nn.functional.logsigmoid
        return ls(s) - torch.logaddexp(ls(-s), -logit)
