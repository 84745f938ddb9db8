"""The settings of a model and its training. Imports no torch, so that configs validate quickly."""

import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dib_model.backbones.settings import BackboneSettings
from dib_model.bounds import bounded
from dib_model.methods.settings import MethodSettings


def modules_in(package: str) -> list[str]:
    """Return the names of the backbones or of the methods: each is a module of `package`."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent / package)])
    return [module.name for module in modules if module.name not in ("base", "settings")]


@dataclass(frozen=True, kw_only=True)
class Settings(BackboneSettings, MethodSettings):
    """The settings of the optimisers and the training loop, and those of the model itself."""

    seed: int = bounded(0, ge=0, lt=2**32)
    """This seeds the starting weights, the order of the rows and the sampled items."""

    learning_rate: float = bounded(4e-3, gt=0)
    """Adam uses this learning rate for all weights but the embeddings."""

    embedding_learning_rate: float = bounded(0.2, gt=0)
    """Row-wise Adagrad uses this learning rate for the embeddings."""

    embedding_damping: float = bounded(0.1, gt=0)
    """This is added to Adagrad's accumulators, which keeps a row's first steps small."""

    embedding_prior: float | None = bounded(None, ge=0)
    """This is the precision of the normal prior on embeddings. Higher suits noisier logs. The
    default rises from 8 at 10,000 rows to 25 at 300,000, and is 8 for pairwise methods."""

    dense_prior: float = bounded(2.0, ge=0)
    """This is the precision of the normal prior on the weights of the network's layers."""

    batch_size: int | None = bounded(None, ge=1, le=2**20)
    """A step takes this many rows over all ranks. The default gives 50 to 100 steps an epoch, from
    16 up to 2,048 rows. It is 4,096 from 819,200 training rows, and from 16 million it grows with
    them, to give 2,000 to 4,000 steps."""

    epochs: int = bounded(10, ge=1)
    """Training runs for at most this many epochs."""

    patience: int = bounded(2, ge=1)
    """Training stops after this many epochs in a row fail to lower the validation log loss by
    0.01%."""

    refit: bool | Literal["all"] = True
    """If true, training ends with one pass over the validation rows, the freshest there are. `all`
    trains anew on every row for the best number of epochs, which suits a small log."""

    def __post_init__(self) -> None:
        """Refuse an unknown backbone or method, and values that are invalid together."""
        for setting, name in (("backbone", self.backbone), ("method", self.method)):
            choices = modules_in(f"{setting}s")
            if name not in choices:
                raise ValueError(f"{setting} must be one of {', '.join(choices)}, not {name!r}")
        if self.alpha >= self.gamma:
            raise ValueError(f"alpha ({self.alpha}) must be below gamma ({self.gamma})")
        if self.method == "dib" and set(self.without_terms) - {"d"}:
            raise ValueError("without_terms names terms of the paper's loss; use dib_published")
        if min(self.mlp, default=0) < 1:
            raise ValueError("mlp must list at least one layer, each of width 1 or more")

    @property
    def debiases(self) -> bool:
        """Whether the model corrects for bias. If not, the settings of all corrections are
        ignored."""
        return self.method != "plain"

    def has_term(self, letter: str) -> bool:
        """Return whether a loss term is on, by its letter in the DIB paper's equations 15 and
        20."""
        return letter not in self.without_terms


def stored_settings(description: dict[str, Any]) -> Settings:
    """Return the settings in a saved model's description.

    Format 4, which has no `ranker_dim`, has other names for two of the methods.
    """
    stored: dict = {
        k: tuple(v) if type(v) is list else v for k, v in description["settings"].items()
    }
    renamed = {} if "ranker_dim" in stored else {"dib": "dib_published", "plain": "pointwise"}
    stored["method"] = renamed.get(stored["method"], stored["method"])
    return Settings(**stored)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The settings that turn scores into lists. Changing them needs no training."""

    popularity_weight: float | None = bounded(None, ge=0, le=4)
    """`adjusted_score` is the score times popularity to this power. None uses the method's own."""

    reranker: Literal["xquad", "compensation"] | None = None
    """This re-ranker reorders each list to give less popular items more room. None uses none."""

    reranker_weight: float = bounded(0.1, ge=0, le=1)
    """This sets how strongly the re-ranker acts, from 0 to 1."""
