"""The settings of the methods. Imports no torch, so that configs validate quickly."""

from dataclasses import dataclass
from typing import Literal

from dib_model.bounds import bounded


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    method: str = "dib"
    """This names the loss to train with, which is one of the modules in `dib_model.methods`."""

    position_term: bool = True
    """If true, every method but `plain` models attention when the log has positions or contexts."""

    conformity: float | None = bounded(None, ge=0, le=2)
    """An item's chance of a click is multiplied by its popularity to this power, which `score`
    leaves out. 0 turns it off, and with None the pipeline estimates it from the log."""

    sampled_negatives: int = bounded(0, ge=0, le=100)
    """Training adds this many sampled items for each click, as non-clicks. A log of clicks alone
    gets 4 instead of 0, and so does a pairwise method."""

    negative_share: float = bounded(1.0, gt=0, le=1)
    """Training keeps this share of the logged non-clicks. `probability` is corrected for it."""

    ranker_dim: int = bounded(8, ge=1, le=1024)
    """In `dib`, the block r, which copies the logging ranker, has this many dimensions."""

    z_share: float = bounded(0.75, gt=0, lt=1)
    """This share of `dim` goes to z, the unbiased part of an embedding."""

    shared_share: float = bounded(0.25, gt=0, lt=1)
    """In `rdib`, this share of z's dimensions also belongs to r."""

    without_terms: tuple[Literal["a", "b", "c", "d"], ...] = ()
    """These loss terms of `dib_published` and `rdib` are switched off, for an ablation. The letters
    are the paper's: `a` (z), `b` (r), `c` (both) and `d` (the norm)."""

    gamma: float = bounded(0.1, gt=0, lt=1)
    """This is γ in `dib_published` and `rdib`, the weight of the loss given both z and r. It must
    be above `alpha`."""

    alpha: float = bounded(0.09, gt=0, lt=1)
    """This is α in `dib_published` and `rdib`, which must be below `gamma`. The nearer it is to γ,
    the less r is pushed away from predicting clicks."""

    beta: float = bounded(1e-4, ge=0)
    """This is β, the weight of the penalty ‖z‖² on the served embeddings, in every method."""

    light_terms_every: int | None = bounded(None, ge=1, le=100)
    """`dib_published` and `rdib` take their lightly weighted terms at every n-th step only, which
    is faster. 1 gives the exact loss at every step. The default is 4, or 1 for an epoch of under
    1,000,000 rows."""

    popularity_power: float | None = bounded(None, ge=0, le=2)
    """This is γ, the power of popularity in `pd` (0.02 by default) and `pda` (0.16 by default)."""

    auxiliary_weight: float = bounded(0.1, ge=0)
    """This is α, the weight of H(q, q') in `cvib` and of the interest and conformity terms in
    `dice`."""

    penalty_weight: float = bounded(0.01, ge=0)
    """This weights the penalty term: it is γ in `cvib`, β in `dice` and λ in `cause`."""

    agreement: float = bounded(0.1, gt=0, le=1)
    """This is ε in `tri_training`: two models agree if their predictions differ by no more."""
