"""The config's sections `dimensions` and `fields`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from dib_serving.kinds import KINDS
from pipelines.io.sources.settings import Source
from pipelines.runtime.settings import Days, Key, Names, Section, Text

# `fields` has a key for each kind of field, such as `numeric`, which lists that kind's columns.
KIND_KEYS: dict[str, Any] = dict.fromkeys(KINDS, (Names, []))
ColumnsByKind: Any = create_model("ColumnsByKind", __base__=Section, **KIND_KEYS)


class Dimension(Source):
    """An entry of `dimensions` describes a table that is joined to the log by a key."""

    key: Key
    """This names the dimension's key column, or a list of them."""

    log_key: Key | None = None
    """This gives the log's names for the key columns. The default is the names in `key`."""

    prefix: str = ""
    """This text is put before the dimension's column names, for when they clash with others."""

    snapshot_date: Text | None = None
    """This column says which day's closing state a row holds. The row counts from the next day."""

    valid_from: Text | None = None
    """This column says from when a row holds. A change during a day counts from the next day."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.snapshot_date and self.valid_from:
            raise ValueError("give `snapshot_date` or `valid_from`, not both")
        if self.log_key and len(self.log_key) != len(self.key):
            raise ValueError("`log_key` must name as many columns as `key`")
        return self

    @property
    def is_dated(self) -> bool:
        return bool(self.snapshot_date or self.valid_from)


class Fields(ColumnsByKind):
    """The section `fields` declares the model's inputs, besides the user and the item."""

    list_separator: Literal[",", "|", ";", " "] = ","
    """This character separates the values of a list that is written as text."""

    crosses: list[Annotated[list[Text], Field(min_length=2)]] = []
    """Each list of columns becomes one field that combines them, such as
    `[[device, author_id]]`."""

    time: list[Literal["hour_of_day", "day_of_week"]] = ["hour_of_day"]
    """These fields are made from the event's time. In `day_of_week`, Monday is 1."""

    counters: list[Key] = []
    """These keys get counters too, besides user and item, such as `[author_id, [user, tab]]`."""

    counter_windows: list[Days] = [3, 28]
    """Each counter is computed over each of these numbers of days. `[]` turns all counters off."""

    position_corrected: bool = True
    """If this is true, a counter's expected clicks allow for each row's position and context."""

    recent_clicks: int = Field(default=10, ge=0, le=1000)
    """This many of the user's last clicked items form a field. 0 turns the field off."""

    recent_days: Days = 28
    """The recent clicks are taken from at most this many days back."""

    entity: dict[Text, Literal["user", "item", "pair", "context"]] = {}
    """This says whether a column of the log describes the user, the item, the pair or the context,
    such as `{price: item}`. For a column that is not named, it is worked out."""
