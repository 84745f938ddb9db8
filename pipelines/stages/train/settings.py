"""The config's section `train`."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

from dib_model.bounds import bounded
from dib_model.settings import Settings
from pipelines.runtime.days import MAX_DAYS, span

# These keys say when and how training is run. A model's id leaves them out.
OPERATING = (
    *("every_days", "full_every_days", "warm_start"),
    *("checkpoint_seconds", "stall_seconds", "shard_table"),
)


@dataclass(frozen=True, kw_only=True)
class Train(Settings):
    """The model's settings, and how its data is chosen, encoded and spread over ranks."""

    window_days: int = bounded(28, ge=1, le=MAX_DAYS)
    """The model trains on this many days before the run's date."""

    validation_share: float | None = bounded(None, gt=0, lt=1)
    """This share of each user's rows validates.

    If it is null, the window's last day validates instead. If that day has no click, or has nearly
    all or nearly none of the rows, a share of 0.2 is used.
    """

    uniform_training_share: float | None = bounded(None, ge=0, le=1)
    """The model learns from this share of the window's uniform rows.

    If it is null, the model learns from all that do not validate. It never learns from the rows of
    the run's own date.
    """

    uniform_validation_share: float = bounded(0.0, ge=0, le=1)
    """This share of the window's uniform rows is set aside to validate and calibrate.

    If it is above 0, no other row validates, and there is no `refit`.
    """

    weight: str | None = None
    """This column or expression of the log gives each row's weight in training. The default, and
    that of a row with no value, is 1."""

    workers: int = bounded(1, ge=1, le=1024)
    """This many ranks train together. Each needs a Spark task slot."""

    device: Literal["cpu", "cuda"] = "cpu"
    """Training and scoring run on this kind of device. For `cuda`, see docs/operations.md."""

    side_features: bool = True
    """If false, the model reads only the user's id and the item's id."""

    min_count: int = bounded(3, ge=1)
    """A value that occurs fewer times than this shares its field's "unseen" embedding."""

    max_vocabulary: int = bounded(20_000_000, ge=1)
    """A field keeps at most this many values, the most frequent ones."""

    bins: int = bounded(16, ge=2, le=10_000)
    """Each numeric field is cut into at most this many bins."""

    max_list_length: int = bounded(32, ge=1, le=1000)
    """The model reads this many values from the start of a list."""

    every_days: int = bounded(1, ge=1, le=366)
    """A new model is trained once in this many days."""

    full_every_days: int | None = bounded(None, ge=1, le=366)
    """A model is trained on its whole window once in this many days. Between those, the last model
    is continued on the new rows. If null, it is 7 for the method `dib` on a window of a million
    rows or more, and otherwise 1."""

    warm_start: bool = False
    """If true, each training takes the whole window, and starts from the previous model's weights
    and vocabulary."""

    checkpoint_seconds: float = bounded(300.0, ge=0)
    """A checkpoint is saved after every this many seconds of training."""

    stall_seconds: int = bounded(600, ge=60, le=86_400)
    """Training fails if a rank makes no progress for this many seconds, which is at least 60."""

    shard_table: bool | None = None
    """If true, each rank holds only a part of the embedding table. If null, its size decides."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.uniform_training_share or 0) + self.uniform_validation_share > 1:
            raise ValueError("the two shares of the uniform rows add up to more than 1")
        if self.warm_start and self.full_period > 1:
            raise ValueError("give warm_start or full_every_days, not both")
        if self.method == "cause" and self.uniform_training_share == 0:
            raise ValueError("method cause learns from uniform rows; raise uniform_training_share")

    @property
    def full_period(self) -> int:
        """`full_every_days`, with its default for a large window filled in."""
        return self.full_every_days or (7 if self.method == "dib" and not self.warm_start else 1)

    @property
    def continues_from_rows(self) -> int:
        """A window with fewer rows is always trained on whole."""
        return 0 if self.full_every_days else 1_000_000

    @property
    def may_continue(self) -> bool:
        """Whether some days' models continue the last one.

        Continuing is a refit on the new rows, so settings that rule out a refit rule it out too.
        """
        has_refit = bool(self.refit) and not self.uniform_validation_share
        return has_refit and self.full_period > self.every_days

    def window(self, day: date) -> list[date]:
        """Return the days that the model of `day` trains on."""
        return span(day, -self.window_days, -1)

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that go into a model's id: all but `OPERATING` and an unset `weight`."""
        left_out = OPERATING if self.weight else (*OPERATING, "weight")
        return {key: value for key, value in asdict(self).items() if key not in left_out}
