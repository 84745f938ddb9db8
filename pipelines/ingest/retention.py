"""Logs get rotated away. The events that were read from them must not go with them."""

from collections.abc import Mapping
from datetime import date

from pipelines.console import say
from pipelines.fingerprint import fingerprint
from pipelines.ingest.index import LogIndex
from pipelines.ingest.parsing import roles_of
from pipelines.ledger import Built, Sources
from pipelines.stage import listed


def sources_of(index: LogIndex, day: date) -> Sources:
    config = index.config
    rows: dict[str, dict[str, int]] = {}
    for part in index.needed_for(day):
        if part.day and part.day >= day:
            rows.setdefault(f"{part.side} {part.day}", {})[part.file] = part.rows
    meaning = fingerprint([roles_of(config.log, side) for side in index.files], config.timezone)
    return Sources(rows, meaning)


def event_days(
    index: LogIndex, built: Mapping[date, Built], force: bool
) -> tuple[dict[date, str], set[date]]:
    """The fingerprint of each day that has usable events, and the days to keep as they are."""
    events = {day: index.fingerprint(day) for day in index.days}
    if not index.config.log.time:
        return events, set()
    kept, left_out = set(), set()
    for day, earlier in built.items():
        assert earlier.sources
        if day in events and (force or not was_rotated(index, day, earlier.sources)):
            continue
        if sources_of(index, day).meaning != earlier.sources.meaning:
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
