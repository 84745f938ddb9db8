"""Tell rotation, which takes a log's oldest rows away, from the deletion of chosen rows.

Rotated rows stay in the warehouse. Deleted ones must not.
"""

from collections.abc import Mapping, Sequence
from datetime import date

from pipelines.runtime.days import span
from pipelines.stages.ingest.index import LogIndex
from pipelines.stages.ingest.parts import rows_by_hour

LATE_SHARE = (
    0.1  # this share of the rotated hours' rows may be left, since they came in later files
)


def is_cut_by_age(index: LogIndex, side: str, day: date, rows: int, hours: Sequence[int]) -> bool:
    """Return whether a day that had `rows` rows has lost some because they were the log's oldest.

    The day must now be where the log begins. It must also have lost most of its rows, or just those
    before some moment. `hours` has its earlier rows by hour, if they were recorded.
    """
    now = rows_by_hour(index.on(day, side))
    if not (sum(now) < rows and is_oldest(index, side, day, rows)):
        return False
    if sum(now) < rows / 2:
        return True
    if not hours:
        return now[0] == 0
    cut = max(hour for hour, count in enumerate(hours) if now[hour] < count)
    return sum(now[:cut]) < LATE_SHARE * sum(hours[:cut])


def is_oldest(index: LogIndex, side: str, day: date, rows: int) -> bool:
    """Return whether little is left of the week before a day that had `rows` rows.

    That is judged by the fullest day now too, since the rows may have been a bot's.
    """
    sizes = {
        other: sum(part.rows for part in parts)
        for (other_side, other), parts in index.parts.items()
        if other_side == side and other
    }
    little = min(rows, max(sizes.values(), default=rows)) / 2
    return all(sizes.get(other, 0) < little for other in span(day, -7, -1))


def has_lost_whole_files(index: LogIndex, side: str, day: date, before: Mapping[str, int]) -> bool:
    """Return whether the day has lost rows only with files that are gone, and were not replaced.

    `before` has the day's earlier number of rows in each file. A rewrite under new names brings
    back most of what it takes.
    """
    after = {part.file: part.rows for part in index.on(day, side)}
    gone = {file: rows for file, rows in before.items() if file not in index.file_names}
    added = sum(rows for file, rows in after.items() if file not in before)
    is_rest_whole = all(after.get(file, 0) >= before[file] for file in before.keys() - gone.keys())
    return is_rest_whole and added < sum(gone.values()) / 2
