"""The summary that one pass over a log's file gives of each day in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from pydantic import BaseModel
from pyspark.sql import Column
from pyspark.sql import functions as F

UNITS = {"minute": 60 * 10**6, "second": 10**6, "millisecond": 1000}  # in microseconds


class Part(BaseModel):
    """A summary of the rows of one file on one day. Rows with no readable time have no day."""

    side: str  # which log the file belongs to: impressions or clicks
    file: str
    day: date | None
    rows: int
    bad: int
    example: str | None  # the message of one bad row, with its reason
    content: int  # a sum of row hashes: the same however the rows are ordered or split
    timed: bool  # whether any row has a time of day
    clicks: int = 0  # good rows that are clicks
    bad_clicks: int = 0  # bad rows that are clicks, or whose label is unreadable
    click_example: str | None = None
    anonymous: int = 0  # rows with neither a user nor a request
    first: int = 0  # the earliest time, in epoch seconds
    last: int = 0
    finer: dict[str, int] = {}  # for each of `UNITS`, how many times are not a multiple of it
    hours: list[int] = []  # the number of rows in each hour of the clock


def summary() -> list[Column]:
    """Return the aggregates over parsed rows that give a `Part` its counts and examples."""
    is_bad, time = F.col("_reason").isNotNull(), F.col("event_time")
    is_bad_click, seconds = is_bad & F.col("_may_be_click"), F.unix_seconds(time)
    finer = [F.count_if(F.unix_micros(time) % size != 0) for size in UNITS.values()]
    aggregates = {
        "rows": F.count("*"),
        "bad": F.count_if(is_bad),
        "example": F.min(F.when(is_bad, F.col("_example"))),
        "content": F.sum(F.xxhash64("_row", "_folders", "_reason").cast("decimal(20,0)")),
        "timed": F.bool_or((time != F.date_trunc("day", time)).eqNullSafe(True)),
        "clicks": F.count_if(~is_bad & (F.col("label") == 1)),
        "bad_clicks": F.count_if(is_bad_click),
        "click_example": F.min(F.when(is_bad_click, F.col("_example"))),
        "anonymous": F.count_if("_is_anonymous"),
        "first": F.coalesce(F.min(seconds), F.lit(0)),
        "last": F.coalesce(F.max(seconds), F.lit(0)),
        "finer": F.map_from_arrays(F.lit(list(UNITS)), F.array(*finer)),
        "hours": F.array(*(F.count_if(F.hour(time) == hour) for hour in range(24))),
    }
    return [value.alias(name) for name, value in aggregates.items()]


def merged_by_day(parts: Iterable[Part]) -> list[Part]:
    """Add up the parts of one file into one for each day."""
    by_day = defaultdict(list)
    for part in parts:
        by_day[part.day].append(part)
    return [merged(day_parts) for day_parts in by_day.values()]


def merged(parts: Sequence[Part]) -> Part:
    """Add up parts into one, which takes the first one's file and day."""
    counts = ("rows", "bad", "content", "clicks", "bad_clicks", "anonymous")
    finer: Counter[str] = Counter()
    for part in parts:
        finer.update(part.finer)
    return parts[0].model_copy(
        update={name: sum(getattr(part, name) for part in parts) for name in counts}
        | {
            "example": min(filter(None, (part.example for part in parts)), default=None),
            "click_example": min(filter(None, (p.click_example for p in parts)), default=None),
            "timed": any(part.timed for part in parts),
            "first": min(part.first for part in parts),
            "last": max(part.last for part in parts),
            "finer": dict(finer),
            "hours": rows_by_hour(parts),
        }
    )


def rows_by_hour(parts: Iterable[Part]) -> list[int]:
    return [sum(counts) for counts in zip([0] * 24, *(part.hours for part in parts), strict=True)]
