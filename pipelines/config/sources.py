"""The config's sections that name files to read: the logs, dimensions and lists of items."""

from datetime import date
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    model_validator,
)

from pipelines.config.section import (
    MAX_DAYS,
    Key,
    Location,
    Names,
    Options,
    Section,
    Text,
    spark_text,
)


class Source(Section):
    path: Location
    format: Literal["csv", "json", "parquet", "delta"] | None = None
    columns: list[Text] | None = None
    options: Options = {}
    time_format: Text | None = None
    # Fingerprints hold whole sources, and must stay as they are for a source that has no `where`.
    where: Text | None = Field(default=None, exclude_if=lambda where: where is None)


class Clicks(Source):
    time: Text | None = None
    key: Key | dict[Text, Text] | None = None
    window_hours: float = Field(default=24, gt=0, le=24 * 90)
    clock_error_seconds: float = Field(default=120, ge=0, le=3600)
    max_unmatched_share: float = Field(default=0.2, ge=0, le=1)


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
    max_duplicate_share: float = Field(default=0.5, ge=0, le=1)
    exclude_days: list[date] = []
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


class Candidates(Source):
    item: Text
    user: Text | None = None


class Popularity(Source):
    item: Text
    value: Text
