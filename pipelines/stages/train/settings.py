"""The config's section `train`."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

from dib_model.bounds import bounded
from dib_model.settings import Settings
from pipelines.runtime.days import MAX_DAYS, span

# The keys that say when and how training is run. A model's id leaves them out.
OPERATING = ("every_days", "warm_start", "checkpoint_seconds", "stall_seconds", "shard_table")


@dataclass(frozen=True, kw_only=True)
class Train(Settings):
    """The model's settings, and how its data is chosen, encoded and spread over ranks."""

    window_days: int = bounded(28, ge=1, le=MAX_DAYS)
    """Days before the run's date to train on."""

    validation_share: float | None = bounded(None, gt=0, lt=1)
    """Null: the window's last day validates (or 0.2, if that day has no click, or is nearly all or
    nearly none of the rows). Else that share of each user's rows."""

    uniform_training_share: float | None = bounded(None, ge=0, le=1)
    """The share of the window's uniform rows to learn from. The date's own rows never are."""

    uniform_validation_share: float = bounded(0.0, ge=0, le=1)
    """Another share of them, which alone validates and calibrates. There is then no `refit`."""

    workers: int = bounded(1, ge=1, le=1024)
    """Ranks. Each needs a Spark task slot."""

    device: Literal["cpu", "cuda"] = "cpu"
    """Or `cuda`, for training and scoring. See Operations."""

    side_features: bool = True
    """False leaves the model only user and item."""

    min_count: int = bounded(3, ge=1)
    """Rarer values share their field's "unseen" embedding."""

    max_vocabulary: int = bounded(20_000_000, ge=1)
    """The most frequent values that a field keeps."""

    bins: int = bounded(16, ge=2, le=10_000)
    """For each numeric field."""

    max_list_length: int = bounded(32, ge=1, le=1000)
    """The model reads this many values from the start of a list."""

    every_days: int = bounded(1, ge=1, le=366)
    """How often a model is trained."""

    warm_start: bool = False
    """Start from the previous model's weights and vocabulary."""

    checkpoint_seconds: float = bounded(300.0, ge=0)
    """Training time between checkpoints."""

    stall_seconds: int = bounded(600, ge=60, le=86_400)
    """A rank that makes no progress for so long fails the job. At least 60."""

    shard_table: bool | None = None
    """Whether each rank holds only a part of the embedding table."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.uniform_training_share or 0) + self.uniform_validation_share > 1:
            raise ValueError("the two shares of the uniform rows add up to more than 1")
        if self.method == "cause" and self.uniform_training_share == 0:
            raise ValueError("method cause learns from uniform rows; raise uniform_training_share")

    def window(self, day: date) -> list[date]:
        """Return the days that the model of `day` trains on."""
        return span(day, -self.window_days, -1)

    @property
    def recipe(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in OPERATING}
