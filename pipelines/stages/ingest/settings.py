"""The config's section `log`."""

from datetime import date
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pipelines.io.sources.settings import Source
from pipelines.runtime.days import MAX_DAYS
from pipelines.runtime.settings import Key, Names, Text, spark_text


class Clicks(Source):
    time: Text | None = None
    """When the click happened."""

    key: Key | dict[Text, Text] | None = None
    """What a click is matched on: names in both logs, or `{log_name: click_name}`."""

    window_hours: float = Field(default=24, gt=0, le=24 * 90)
    """A click counts for the latest matching impression at most this long before it."""

    clock_error_seconds: float = Field(default=120, ge=0, le=3600)
    """How long before its impression a click may be stamped."""

    max_unmatched_share: float = Field(default=0.2, ge=0, le=1)
    """The share of a day's clicks that may match no impression."""


class Log(Source):
    id: Text | None = None
    """What identifies a row, for dropping redeliveries."""

    user: Text | None = None
    """Who saw it. May be empty on a row."""

    item: Text
    """The item shown, or a list of them."""

    label: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """Whether it was clicked: `is_click`, or `rating > 3`."""

    time: Text | None = None
    """When. Without it the log is split by share."""

    position: Text | None = None
    """Where: a whole number, from 0 or from 1. May be empty on a row."""

    propensity: Text | None = None
    """The logged chance of showing that item there, in (0, 1]."""

    uniform: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """True for items drawn at random. Earlier days' train the model and correct `position_stats`;
    no counter or item statistic counts them."""

    shuffled: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """True for the ranker's own items in a random order."""

    request: Text | None = None
    """What rows shown together share."""

    context: Names = []
    """A list of columns that change how attention falls, such as `[surface, device]`."""

    ranker_score: Text | None = None
    """The logging ranker's score, of which only the order counts. Training alone reads it. May be
    empty on a row."""

    clicks: Clicks | None = None
    """A second log of clicks, with the file keys and those below."""

    max_rejected_share: float = Field(default=0.05, ge=0, le=1)
    """The share of a day's rows that may be bad, and of a numeric field's values."""

    max_duplicate_share: float = Field(default=0.5, ge=0, le=1)
    """The share of a day's rows that may be duplicates."""

    exclude_days: list[date] = []
    """Days that nothing learns from, such as `[2026-03-02]`."""

    redelivery_days: int = Field(default=1, ge=0, le=MAX_DAYS)
    """How many days back a repeated `id` is looked for."""

    test_share: float = Field(default=0.2, gt=0, lt=1)
    """The share of rows that is scored, where there is neither `time` nor `uniform`."""

    uniform_test_share: float = Field(default=1, gt=0, le=1)
    """The share of the `uniform` rows that is scored, where there is no `time`. The rest fall in
    the training window."""

    @model_validator(mode="after")
    def _has_one_source_of_labels(self) -> Self:
        if (self.label is None) == (self.clicks is None):
            raise ValueError("give either `label` (a column) or `clicks` (a second log)")
        if self.clicks and not self.time:
            raise ValueError("`clicks` needs `time`, to apply the attribution window")
        return self
