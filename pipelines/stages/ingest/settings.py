"""The config's section `log`."""

from datetime import date
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from pipelines.io.sources.settings import Source
from pipelines.runtime.days import MAX_DAYS
from pipelines.runtime.settings import Key, Names, Text, spark_text


class Clicks(Source):
    """The section `log.clicks` describes a second log, whose rows are clicks."""

    time: Text | None = None
    """This column says when the click happened. The default is `log.time`."""

    key: Key | dict[Text, Text] | None = None
    """A click is matched to an impression on these columns. Give names that both logs have, or
    `{log_name: click_name}`. The default is the user and the item."""

    window_hours: float = Field(default=24, gt=0, le=24 * 90)
    """A click counts for the latest matching impression at most this many hours before it."""

    clock_error_seconds: float = Field(default=120, ge=0, le=3600)
    """A click may be stamped up to this many seconds before its impression, since clocks differ."""

    max_unmatched_share: float = Field(default=0.2, ge=0, le=1)
    """At most this share of a day's clicks may match no impression."""


class Log(Source):
    """The section `log` describes the log of impressions.

    Each role, such as `user` or `label`, is a column's name or a Spark SQL expression.
    """

    id: Text | None = None
    """This column identifies a row, so that a second delivery of the row can be dropped."""

    user: Text | None = None
    """This column names the user who saw the item. It may be empty on a row."""

    item: Text
    """This column holds the item that was shown, or a list of the items shown together."""

    label: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """This says whether the item was clicked, such as `is_click` or `rating > 3`. Give either this
    or `clicks`."""

    time: Text | None = None
    """This column says when the item was shown. Without it, the log is split into training and test
    rows by `test_share` or `uniform_test_share`."""

    position: Text | None = None
    """This column says where the item was shown, as a whole number that counts from 0 or from 1. It
    may be empty on a row."""

    propensity: Text | None = None
    """This column holds the logged chance of showing that item in that position, in (0, 1]."""

    uniform: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """This is true on rows whose item was drawn at random. Such rows of earlier days train the
    model and correct `position_stats`, but no counter or item statistic counts them."""

    shuffled: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """This is true on rows where the ranker's own items were shown in a random order."""

    request: Text | None = None
    """This column has the same value on rows that were shown together."""

    context: Names = []
    """These columns change how attention falls down the page, such as `[surface, device]`."""

    ranker_score: Text | None = None
    """This column holds the logging ranker's score, of which only the order counts. Only training
    reads it. It may be empty on a row."""

    clicks: Clicks | None = None
    """This describes a second log that holds the clicks. Give either this or `label`."""

    max_rejected_share: float = Field(default=0.05, ge=0, le=1)
    """At most this share of a day's rows may be bad. The same limit applies to the unreadable
    values of a numeric field."""

    max_duplicate_share: float = Field(default=0.5, ge=0, le=1)
    """At most this share of a day's rows may be duplicates."""

    exclude_days: list[date] = []
    """Nothing learns from these days, such as `[2026-03-02]`."""

    redelivery_days: int = Field(default=1, ge=0, le=MAX_DAYS)
    """A row is a duplicate if its `id` was seen on its day or up to this many days before."""

    test_share: float = Field(default=0.2, gt=0, lt=1)
    """This share of the rows is held out and scored, if the log has no `time` and no `uniform`."""

    uniform_test_share: float = Field(default=1, gt=0, le=1)
    """This share of the `uniform` rows is held out and scored, if the log has no `time`. The rest
    fall in the training window."""

    @model_validator(mode="after")
    def _has_one_source_of_labels(self) -> Self:
        if (self.label is None) == (self.clicks is None):
            raise ValueError("give either `label` (a column) or `clicks` (a second log)")
        if self.clicks and not self.time:
            raise ValueError("`clicks` needs `time`, to apply the attribution window")
        return self
