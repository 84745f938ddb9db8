"""DIB's loss as the paper states it: three masked passes through an ordinary DCN-V2."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import linear

from dib_model.batch import Layout
from dib_model.settings import Settings


class MaskedDib(nn.Module):
    z_mask: Tensor
    stacks_passes = False  # into one batch of three times the rows

    def __init__(self, settings: Settings, fields: int, cross: nn.Module, deep: nn.Module) -> None:
        super().__init__()
        self.settings, self.cross, self.deep = settings, cross, deep
        self.out = nn.Linear(fields * settings.dim + settings.mlp[-1], 1)
        is_z = torch.arange(settings.dim) < settings.dim * settings.z_share
        self.register_buffer("z_mask", is_z.float().repeat(fields))

    def logit(self, x: Tensor) -> Tensor:
        return self.out(torch.cat([self.cross(x), self.deep(x)], 1)).squeeze(1)

    def forward(self, x: Tensor, label: Tensor, light: int = 1) -> Tensor:
        """`light` multiplies the two lightly weighted terms. At 0 their passes are not run."""
        gamma, alpha, beta = self.settings.gamma, self.settings.alpha, self.settings.beta
        z = x * self.z_mask.to(x)
        norm = beta * z.square().sum(1).mean()
        if not light:
            return (1 - gamma) * cross_entropy(self.logit(z), label) + norm
        passes = [z, x - z, x]
        logits = (
            self.logit(torch.cat(passes)).chunk(3)
            if self.stacks_passes
            else map(self.logit, passes)
        )
        given_z, given_r, given_both = (cross_entropy(logit, label) for logit in logits)
        return (
            (1 - gamma) * given_z
            - light * (gamma - alpha) * given_r.clamp(max=1)
            + light * gamma * given_both
            + norm
        )


class CrossNet(nn.Module):
    def __init__(self, width: int, layers: int, rank: int | None) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Linear(width, rank, bias=False) if rank else nn.Identity() for _ in range(layers)
        )
        self.up = nn.ParameterList(nn.Linear(rank or width, width).weight for _ in range(layers))
        self.bias = nn.ParameterList(torch.zeros(width) for _ in range(layers))

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for down, up, bias in zip(self.down, self.up, self.bias, strict=True):
            x = x0 * (linear(down(x), up) + bias.to(x)) + x
        return x


def masked_dib(settings: Settings, layout: Layout, stacks_passes: bool = False) -> MaskedDib:
    fields = len(layout.sizes)
    width = fields * settings.dim
    layers = ((nn.Linear(*pair), nn.ReLU()) for pair in pairwise([width, *settings.mlp]))
    cross = CrossNet(width, settings.cross_layers, settings.cross_rank)
    loss = MaskedDib(settings, fields, cross, nn.Sequential(*sum(layers, ())))
    loss.stacks_passes = stacks_passes
    return loss
