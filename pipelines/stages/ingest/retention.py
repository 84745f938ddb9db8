"""Logs get rotated away. The events that were read from them must not go with them."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import NamedTuple

from pipelines.engine.ledger import Record
from pipelines.runtime.console import say
from pipelines.runtime.days import listed
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.index import LogIndex
from pipelines.stages.ingest.parsing import roles_of, source_of


class Sources(NamedTuple):
    """What a day's events came from, as the column `sources` of `runs` keeps it."""

    rows: dict[str, dict[str, int]]  # by log and day, then by file
    meaning: str  # a fingerprint of the roles and the time zone
    content: dict[str, int] | None = None  # a hash of the rows, by log and day


def recorded_sources(record: Record) -> Sources:
    return Sources(**record.details["sources"])


def sources_of(index: LogIndex, day: date) -> Sources:
    config = index.config
    rows: dict[str, dict[str, int]] = {}
    for part in index.needed_for(day):
        if part.day and part.day >= day:
            rows.setdefault(f"{part.side} {part.day}", {})[part.file] = part.rows
    roles = [roles_of(config.log, side) for side in index.files]
    filters = {side: w for side in index.files if (w := source_of(config.log, side).where)}
    meaning = fingerprint([*roles, filters] if filters else roles, config.timezone)
    return Sources(rows, meaning, index.content(day))


def event_days(
    index: LogIndex, built: Mapping[date, Record], force: bool
) -> tuple[dict[date, str], set[date]]:
    """The fingerprint of each day that has usable events, and the days to keep as they are."""
    events = {day: index.fingerprint(index.content(day)) for day in index.days}
    if not index.config.log.time:
        return events, set()
    kept, left_out = set(), set()
    for day, earlier in built.items():
        sources = recorded_sources(earlier)
        if day in events and (force or not was_rotated(index, day, sources)):
            if not force and has_lost_only_earlier_days(index, day, built):
                events[day] = earlier.fingerprint
            continue
        if sources_of(index, day).meaning != sources.meaning:
            left_out.add(day)
            events.pop(day, None)
            continue
        if day in events:
            say(f"Keeping {day} as it is: the log has lost rows of it (--force restates it)")
        events[day] = earlier.fingerprint
        kept.add(day)
    if left_out:
        say(f"Leaving out {listed(left_out)}: read with other roles, and no longer in the log")
    return events, kept


def has_lost_only_earlier_days(index: LogIndex, day: date, built: Mapping[date, Record]) -> bool:
    """Whether the day differs from when it was built only in that earlier days, whose ids or
    clicks it was compared with, have been rotated away. Its events are still right then."""
    if not (then := recorded_sources(built[day]).content):
        return False
    now = index.content(day)
    changed = {date.fromisoformat(key.split()[1]) for key, _ in then.items() ^ now.items()}
    return (
        index.fingerprint(then) == built[day].fingerprint
        and all(other < day for other in changed)
        and changed == rotated_days(index, built, changed)
    )


def rotated_days(
    index: LogIndex, built: Mapping[date, Record], days: Collection[date]
) -> set[date]:
    """Those of the days that are stored with the same roles, and that the log has lost rows of."""
    return {
        day
        for day in days
        if day in built
        and (then := recorded_sources(built[day]))
        and then.meaning == sources_of(index, day).meaning
        and (day not in index.days or was_rotated(index, day, then))
    }


def was_rotated(index: LogIndex, day: date, then: Sources) -> bool:
    """Fewer rows are a correction, unless they went with files that no new ones replace, or are
    most of the rows, or are the oldest day's."""
    now = sources_of(index, day)
    for part, before in then.rows.items():
        after = now.rows.get(part, {})
        gone = sum(rows for file, rows in before.items() if file not in index.file_names)
        new = sum(rows for file, rows in after.items() if file not in before)
        least = sum(before.values()) * (1 if day == index.first_day else 0.5)
        if gone > new or (now.meaning == then.meaning and sum(after.values()) < least):
            return True
    return False
