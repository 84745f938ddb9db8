"""The whole config, and its sections other than sources. docs/configuration.md has each key."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal
from zoneinfo import available_timezones

from pydantic import (
    Field,
    field_validator,
)

from dib_model.settings import Policy, Settings, bounded
from pipelines.config.section import MAX_DAYS, Days, Key, Location, Names, Options, Section, Text
from pipelines.config.sources import Candidates, Dimension, Log, Popularity
from pipelines.errors import suggest

DAYS_PER_JOB = 31
# The keys of `train` that say when and how it is run. A model's id leaves them out.
OPERATING = ("every_days", "warm_start", "checkpoint_seconds", "stall_seconds", "shard_table")


class Fields(Section):
    categorical: Names = []
    numeric: Names = []
    multi: Names = []
    list_separator: Literal[",", "|", ";", " "] = ","
    crosses: list[Annotated[list[Text], Field(min_length=2)]] = []
    time: list[Literal["hour_of_day", "day_of_week"]] = ["hour_of_day"]
    counters: list[Key] = []
    counter_windows: list[Days] = [3, 28]
    position_corrected: bool = True
    recent_clicks: int = Field(default=10, ge=0, le=1000)
    recent_days: Days = 28
    entity: dict[Text, Literal["user", "item", "pair", "context"]] = {}


class Stats(Section):
    window_days: Days = 28
    period_days: Days = 1
    trend: float = Field(default=0.5, ge=0)
    propensity_power: float = Field(default=0.5, gt=0)
    min_propensity: float = Field(default=0.01, gt=0, le=1)
    max_position: int = Field(default=100, ge=1, le=1000)
    min_click_share: float = Field(default=0.6, ge=0, lt=1)
    min_volume_share: float = Field(default=0.2, ge=0, lt=1)


@dataclass(frozen=True, kw_only=True)
class Train(Settings):
    """The model's settings, and how its data is chosen, encoded and spread over ranks."""

    window_days: int = bounded(28, ge=1, le=MAX_DAYS)
    validation_share: float | None = bounded(None, gt=0, lt=1)
    uniform_training_share: float | None = bounded(None, ge=0, le=1)
    uniform_validation_share: float = bounded(0.0, ge=0, le=1)
    workers: int = bounded(1, ge=1, le=1024)
    device: Literal["cpu", "cuda"] = "cpu"
    side_features: bool = True
    min_count: int = bounded(3, ge=1)
    max_vocabulary: int = bounded(20_000_000, ge=1)
    bins: int = bounded(16, ge=2, le=10_000)
    max_list_length: int = bounded(32, ge=1, le=1000)

    every_days: int = bounded(1, ge=1, le=366)
    warm_start: bool = False
    checkpoint_seconds: float = bounded(300.0, ge=0)
    stall_seconds: int = bounded(600, ge=60, le=86_400)
    shard_table: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.uniform_training_share or 0) + self.uniform_validation_share > 1:
            raise ValueError("the two shares of the uniform rows add up to more than 1")
        if self.method == "cause" and self.uniform_training_share == 0:
            raise ValueError("method cause learns from uniform rows; raise uniform_training_share")

    @property
    def recipe(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in OPERATING}


@dataclass(frozen=True, kw_only=True)
class Recommend(Policy):
    k: int | None = bounded(None, ge=0, le=1000)
    exclude: Literal["shown", "clicked", "none"] = "clicked"
    candidates: Candidates | None = None
    popularity: Popularity | None = None

    @property
    def length(self) -> int:
        return 20 if self.k is None else self.k


class Audit(Section):
    enabled: bool = True
    min_row_share: float = Field(default=0.1, ge=0, le=1)
    max_unseen_rise: float = Field(default=0.5, ge=0, le=1)
    max_drift: float = Field(default=0.5, ge=0, le=1)
    max_logloss_rise: float = Field(default=0.1, ge=0)
    max_unmatched_keys: float = Field(default=0.5, ge=0, le=1)
    max_null_rise: float = Field(default=0.2, ge=0, le=1)
    ignored_fields: Names = []


class Config(Section):
    warehouse: Location
    timezone: str = "UTC"
    log: Log
    dimensions: list[Dimension] = []
    fields: Fields = Fields()
    stats: Stats = Stats()
    train: Train = Train()
    recommend: Recommend = Recommend()
    audit: Audit = Audit()
    spark: Options = {}

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name != "UTC" and name not in (zones := available_timezones()):
            raise ValueError(f"{name!r} is not a time zone; {suggest(name, zones)}")
        return name
