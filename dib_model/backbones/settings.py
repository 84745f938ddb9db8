"""The settings of the backbones. Imports no torch, so that configs validate quickly."""

from dataclasses import dataclass
from typing import Literal

from dib_model.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class BackboneSettings:
    backbone: str = "dcn_v2"
    """Or `mf` or `ncf`."""

    dim: int = bounded(16, ge=3, le=1024)
    """Embedding dimensions, z and r together. `dib` takes z from these, and adds an item's bias and
    `ranker_dim`."""

    cross_layers: int = bounded(1, ge=1, le=16)
    cross_rank: int | None = bounded(32, ge=1, le=4096)
    """Null is full rank."""

    structure: Literal["parallel", "stacked"] = "parallel"
    """Or `stacked`."""

    mlp: tuple[int, ...] = (64, 32)
    """Widths of the hidden layers."""
