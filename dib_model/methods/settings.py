"""The settings of the methods. Imports no torch, so that configs validate quickly."""

from dataclasses import dataclass
from typing import Literal

from dib_model.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    method: str = "dib"
    """One of the methods."""

    position_term: bool = True
    """Model attention, in every method but `plain`, if the log has positions or contexts."""

    conformity: float | None = bounded(None, ge=0, le=2)
    """The power of an item's popularity in its chance of a click, which `score` leaves out. 0 turns
    it off."""

    sampled_negatives: int = bounded(0, ge=0, le=100)
    """Sampled items to add for each click, as non-clicks. A log of clicks alone gets 4 instead of
    0, and so does a pairwise method."""

    negative_share: float = bounded(1.0, gt=0, le=1)
    """The share of logged non-clicks to keep. `probability` is corrected for it."""

    ranker_dim: int = bounded(8, ge=1, le=1024)
    """For `dib`, the dimensions of r, which copies the logging ranker."""

    z_share: float = bounded(0.75, gt=0, lt=1)
    """The share of `dim` that is unbiased."""

    shared_share: float = bounded(0.25, gt=0, lt=1)
    """For `rdib`, the share of z that r shares."""

    without_terms: tuple[Literal["a", "b", "c", "d"], ...] = ()
    """For ablation of `dib_published` and `rdib`, loss terms to switch off, by the paper's letters:
    `a` (z), `b` (r), `c` (both), `d` (the norm)."""

    gamma: float = bounded(0.1, gt=0, lt=1)
    """The published loss's weights, with 0 < α < γ < 1. β applies to every method."""

    alpha: float = bounded(0.09, gt=0, lt=1)
    """The published loss's weights, with 0 < α < γ < 1. β applies to every method."""

    beta: float = bounded(1e-4, ge=0)
    """The published loss's weights, with 0 < α < γ < 1. β applies to every method."""

    light_terms_every: int | None = bounded(None, ge=1, le=100)
    """`dib_published` and `rdib` take their lightly weighted terms at every n-th step only, which
    is faster. 1 is the exact loss at every step. At most 100."""

    popularity_power: float | None = bounded(None, ge=0, le=2)
    """γ of `pd` and `pda`."""

    auxiliary_weight: float = bounded(0.1, ge=0)
    """α and γ of `cvib`; α and β of `dice`. The second is also λ of `cause`."""

    penalty_weight: float = bounded(0.01, ge=0)
    """α and γ of `cvib`; α and β of `dice`. The second is also λ of `cause`."""

    agreement: float = bounded(0.1, gt=0, le=1)
    """ε of `tri_training`."""
