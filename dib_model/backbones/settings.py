"""The settings of the backbones. Imports no torch, so that configs validate quickly."""

from dataclasses import dataclass
from typing import Literal

from dib_model.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class BackboneSettings:
    backbone: str = "dcn_v2"
    """This names the network that turns embeddings into a logit: `dcn_v2`, `mf` or `ncf`."""

    dim: int = bounded(16, ge=3, le=1024)
    """An embedding has this many dimensions, z and r together. The method `dib` takes only z from
    these, and adds an item's bias and `ranker_dim` more."""

    cross_layers: int = bounded(1, ge=1, le=16)
    """`dcn_v2` has this many cross layers."""

    cross_rank: int | None = bounded(32, ge=1, le=4096)
    """The matrix of each cross layer has this rank. None gives it full rank."""

    structure: Literal["parallel", "stacked"] = "parallel"
    """`dcn_v2` puts its MLP beside the cross layers (`parallel`) or on top of them (`stacked`)."""

    mlp: tuple[int, ...] = (64, 32)
    """The hidden layers of the MLP in `dcn_v2` and `ncf` have these widths."""
