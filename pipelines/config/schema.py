"""Every config key. docs/configuration.md describes them."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dib_model.settings import Policy, Settings, bounded
from pipelines.errors import suggest

MAX_DAYS = 3660
DAYS_PER_JOB = 31
# The keys of `train` that say when and how it is run. A model's id leaves them out.
OPERATING = ("every_days", "warm_start", "checkpoint_seconds", "stall_seconds", "shard_table")


def locate(path: str, info: ValidationInfo) -> str:
    """A URL as it is; a path made absolute, from the config file's folder."""
    path = path.removeprefix("file://")
    if "://" in path:
        return path.rstrip("/")
    folder = (info.context or {}).get("folder", ".")
    return os.path.abspath(Path(folder, Path(path).expanduser()))


def spark_text(value: Any) -> Any:
    """Spark takes every option as text, and spells booleans in lower case."""
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(locate)]
Names = Annotated[list[Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Key = Annotated[Names, Field(min_length=1)]
Options = dict[str, Annotated[str, BeforeValidator(spark_text)]]
Days = Annotated[int, Field(ge=1, le=MAX_DAYS)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class Source(Section):
    path: Location
    format: Literal["csv", "json", "parquet", "delta"] | None = None
    columns: list[Text] | None = None
    options: Options = {}
    time_format: Text | None = None


class Clicks(Source):
    time: Text | None = None
    key: Key | dict[Text, Text] | None = None
    window_hours: float = Field(default=24, gt=0, le=24 * 90)


class Log(Source):
    id: Text | None = None
    user: Text | None = None
    item: Text
    label: Annotated[Text, BeforeValidator(spark_text)] | None = None
    time: Text | None = None
    position: Text | None = None
    propensity: Text | None = None
    uniform: Annotated[Text, BeforeValidator(spark_text)] | None = None
    shuffled: Annotated[Text, BeforeValidator(spark_text)] | None = None
    request: Text | None = None
    context: Names = []
    ranker_score: Text | None = None
    clicks: Clicks | None = None
    max_rejected_share: float = Field(default=0.05, ge=0, le=1)
    redelivery_days: int = Field(default=1, ge=0, le=MAX_DAYS)
    test_share: float = Field(default=0.2, gt=0, lt=1)
    uniform_test_share: float = Field(default=1, gt=0, le=1)

    @model_validator(mode="after")
    def _has_one_source_of_labels(self) -> Self:
        if (self.label is None) == (self.clicks is None):
            raise ValueError("give either `label` (a column) or `clicks` (a second log)")
        if self.clicks and not self.time:
            raise ValueError("`clicks` needs `time`, to apply the attribution window")
        return self


class Dimension(Source):
    key: Key
    log_key: Key | None = None
    prefix: str = ""
    snapshot_date: Text | None = None
    valid_from: Text | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.snapshot_date and self.valid_from:
            raise ValueError("give `snapshot_date` or `valid_from`, not both")
        if self.log_key and len(self.log_key) != len(self.key):
            raise ValueError("`log_key` must name as many columns as `key`")
        return self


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


class Stats(Section):
    window_days: Days = 28
    period_days: Days = 1
    trend: float = Field(default=0.5, ge=0)
    propensity_power: float = Field(default=0.5, gt=0)
    min_propensity: float = Field(default=0.01, gt=0, le=1)
    max_position: int = Field(default=100, ge=1, le=1000)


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


class Candidates(Source):
    item: Text
    user: Text | None = None


class Popularity(Source):
    item: Text
    value: Text


@dataclass(frozen=True, kw_only=True)
class Recommend(Policy):
    k: int | None = bounded(None, ge=0, le=1000)
    exclude: Literal["shown", "clicked", "none"] = "shown"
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
