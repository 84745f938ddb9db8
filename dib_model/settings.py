"""What can be set about a model and its training. Imports no torch, so configs validate quickly."""

import pkgutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


def bounded(default: Any, **bounds: float) -> Any:
    """A dataclass field whose bounds pydantic enforces when it reads a config."""
    return field(default=default, metadata=bounds)


def modules_in(package: str) -> list[str]:
    """The names of the backbones or of the methods: each is a module of its package."""
    modules = pkgutil.iter_modules([str(Path(__file__).parent / package)])
    return [module.name for module in modules if module.name != "base"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/configuration.md describes each setting."""

    backbone: str = "dcn_v2"
    method: str = "dib"
    seed: int = bounded(0, ge=0, lt=2**32)

    dim: int = bounded(16, ge=3, le=1024)
    cross_layers: int = bounded(1, ge=1, le=16)
    cross_rank: int | None = bounded(32, ge=1, le=4096)
    structure: Literal["parallel", "stacked"] = "parallel"
    mlp: tuple[int, ...] = (64, 32)

    position_term: bool = True
    conformity: float | None = bounded(None, ge=0, le=2)
    sampled_negatives: int = bounded(0, ge=0, le=100)
    negative_share: float = bounded(1.0, gt=0, le=1)

    ranker_dim: int = bounded(8, ge=1, le=1024)
    z_share: float = bounded(0.75, gt=0, lt=1)
    shared_share: float = bounded(0.25, gt=0, lt=1)
    without_terms: tuple[Literal["a", "b", "c", "d"], ...] = ()
    gamma: float = bounded(0.1, gt=0, lt=1)
    alpha: float = bounded(0.09, gt=0, lt=1)
    beta: float = bounded(1e-4, ge=0)
    light_terms_every: int | None = bounded(None, ge=1, le=100)
    popularity_power: float | None = bounded(None, ge=0, le=2)
    auxiliary_weight: float = bounded(0.1, ge=0)
    penalty_weight: float = bounded(0.01, ge=0)
    agreement: float = bounded(0.1, gt=0, le=1)

    learning_rate: float = bounded(4e-3, gt=0)
    embedding_learning_rate: float = bounded(0.2, gt=0)
    embedding_damping: float = bounded(0.1, gt=0)
    embedding_prior: float | None = bounded(None, ge=0)
    dense_prior: float = bounded(2.0, ge=0)
    batch_size: int | None = bounded(None, ge=1, le=2**20)
    epochs: int = bounded(10, ge=1)
    patience: int = bounded(2, ge=1)
    refit: bool | Literal["all"] = True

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
    reranker: Literal["xquad", "compensation"] | None = None
    reranker_weight: float = bounded(0.1, ge=0, le=1)
