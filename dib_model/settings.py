"""What can be set about a model and its training. Imports no torch, so configs validate quickly."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dib_model.backbones.settings import BackboneSettings
from dib_model.bounds import bounded
from dib_model.methods.settings import MethodSettings


def modules_in(package: str) -> list[str]:
    """The names of the backbones or of the methods: each is a module of its package."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent / package)])
    return [module.name for module in modules if module.name not in ("base", "settings")]


@dataclass(frozen=True, kw_only=True)
class Settings(BackboneSettings, MethodSettings):
    """The settings of the optimisers and the training loop, and those of the model itself."""

    seed: int = bounded(0, ge=0, lt=2**32)
    learning_rate: float = bounded(4e-3, gt=0)
    """Adam's, for all but the embeddings."""

    embedding_learning_rate: float = bounded(0.2, gt=0)
    """Row-wise Adagrad's."""

    embedding_damping: float = bounded(0.1, gt=0)
    """Added to Adagrad's accumulators."""

    embedding_prior: float | None = bounded(None, ge=0)
    """The precision of the normal prior on embeddings. The default rises from 8 at 10,000 rows to
    25 at 300,000, and is 8 for pairwise methods. Higher suits noisier logs."""

    dense_prior: float = bounded(2.0, ge=0)
    """Likewise for the other weights."""

    batch_size: int | None = bounded(None, ge=1, le=2**20)
    """Over all ranks. The default gives 50 to 100 steps an epoch, from 16 up to 2,048 rows, and is
    4,096 from 819,200 training rows."""

    epochs: int = bounded(10, ge=1)
    """At most."""

    patience: int = bounded(2, ge=1)
    """Stop after this many epochs that do not lower the validation log loss by 0.01%."""

    refit: bool | Literal["all"] = True
    """After early stopping, make one pass over the validation rows, the freshest there are. `all`
    trains anew on every row for the best number of epochs, which suits a small log."""

    def __post_init__(self) -> None:
        for setting, name in (("backbone", self.backbone), ("method", self.method)):
            known = modules_in(f"{setting}s")
            if name not in known:
                raise ValueError(f"{setting} must be one of {', '.join(known)}, not {name!r}")
        if self.alpha >= self.gamma:
            raise ValueError(f"alpha ({self.alpha}) must be below gamma ({self.gamma})")
        if self.method == "dib" and set(self.without_terms) - {"d"}:
            raise ValueError("without_terms names terms of the paper's loss; use dib_published")
        if min(self.mlp, default=0) < 1:
            raise ValueError("mlp must list at least one layer, each of width 1 or more")

    @property
    def debiases(self) -> bool:
        """False turns off every correction, whatever the other settings say."""
        return self.method != "plain"

    def has_term(self, letter: str) -> bool:
        """Terms are lettered as in the DIB paper's equations 15 and 20."""
        return letter not in self.without_terms


def stored_settings(description: dict[str, Any]) -> Settings:
    """From a model's description. Format 4 has other names for two of the methods."""
    given = description["settings"]
    renamed = {} if "ranker_dim" in given else {"dib": "dib_published", "plain": "pointwise"}
    return Settings(**given | {"method": renamed.get(given["method"], given["method"])})


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How scores become lists. Changing it needs no training."""

    popularity_weight: float | None = bounded(None, ge=0, le=4)  # None is the method's own
    """The power of popularity in `adjusted_score`."""

    reranker: Literal["xquad", "compensation"] | None = None
    """`xquad` or `compensation`."""

    reranker_weight: float = bounded(0.1, ge=0, le=1)
    """From 0 to 1."""
