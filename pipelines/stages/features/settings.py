"""The config's sections `dimensions` and `fields`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from dib_serving.kinds import KINDS
from pipelines.io.sources.settings import Source
from pipelines.runtime.settings import Days, Key, Names, Section, Text

# Each kind of field gives `fields` a key of its name, which lists the columns of that kind.
KIND_KEYS: dict[str, Any] = dict.fromkeys(KINDS, (Names, []))
ColumnsByKind: Any = create_model("ColumnsByKind", __base__=Section, **KIND_KEYS)


class Dimension(Source):
    key: Key
    """Its key column, or a list of them."""

    log_key: Key | None = None
    """The log's names for them."""

    prefix: str = ""
    """Put before its column names, where they clash with others."""

    snapshot_date: Text | None = None
    """A column that says which day's closing state a row is. It counts from the next day."""

    valid_from: Text | None = None
    """A column that says from when a row holds. A change during a day counts from the next."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.snapshot_date and self.valid_from:
            raise ValueError("give `snapshot_date` or `valid_from`, not both")
        if self.log_key and len(self.log_key) != len(self.key):
            raise ValueError("`log_key` must name as many columns as `key`")
        return self


class Fields(ColumnsByKind):
    list_separator: Literal[",", "|", ";", " "] = ","
    """Or `|`, `;` or a space."""

    crosses: list[Annotated[list[Text], Field(min_length=2)]] = []
    """Lists of columns whose combination is a value: `[[device, author_id]]`."""

    time: list[Literal["hour_of_day", "day_of_week"]] = ["hour_of_day"]
    """Also `day_of_week` (Monday is 1)."""

    counters: list[Key] = []
    """Keys to count by, besides user and item: `[author_id, [user, tab]]`."""

    counter_windows: list[Days] = [3, 28]
    """Days that each counter looks back. `[]` turns all counters off."""

    position_corrected: bool = True
    """Whether a counter's expected clicks allow for position and context."""

    recent_clicks: int = Field(default=10, ge=0, le=1000)
    """How many of the user's last clicked items form a field. 0 turns it off."""

    recent_days: Days = 28
    """How far back those are taken from."""

    entity: dict[Text, Literal["user", "item", "pair", "context"]] = {}
    """What a column of the log describes: `{price: item}`. Or `user`, `pair` or `context`."""
