"""Keep the stored events of days whose rows have been rotated away, that is, removed from the
log."""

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
    """The rows that a day's events came from, as the column `sources` of `runs` keeps them."""

    rows: dict[str, dict[str, int]]  # row counts by log and day, then by file
    meaning: str  # a fingerprint of the roles and the time zone
    content: dict[str, int] | None = None  # a hash of the rows, by log and day


def recorded_sources(record: Record) -> Sources:
    """Return the sources that `runs` recorded when the day was built."""
    return Sources(**record.details["sources"])


def sources_of(index: LogIndex, day: date) -> Sources:
    """Return the sources that the day's events would be built from now."""
    config = index.config
    rows: dict[str, dict[str, int]] = {}
    for part in index.parts_needed_for(day):
        if part.day and part.day >= day:
            rows.setdefault(f"{part.side} {part.day}", {})[part.file] = part.rows
    roles = [roles_of(config.log, side) for side in index.files]
    filters = {side: w for side in index.files if (w := source_of(config.log, side).where)}
    meaning = fingerprint([*roles, filters] if filters else roles, config.timezone)
    return Sources(rows, meaning, index.content(day))


def event_days(
    index: LogIndex, built: Mapping[date, Record], force: bool
) -> tuple[dict[date, str], set[date]]:
    """Return the fingerprint of each day that has usable events, and the days to keep as they are.

    `built` has the records of the days already ingested. A day that was rotated out of the log
    keeps its stored events and fingerprint, unless the roles have changed since: then it is left
    out. With `force`, a day that still has rows in the log is built from those.
    """
    fingerprints = {day: index.fingerprint(index.content(day)) for day in index.days}
    if not index.config.log.time:
        return fingerprints, set()
    kept_days, left_out = set(), set()
    for day, record in built.items():
        sources = recorded_sources(record)
        if day in fingerprints and (force or not was_rotated(index, day, sources)):
            if not force and has_lost_only_earlier_days(index, day, built):
                fingerprints[day] = record.fingerprint
            continue
        if sources_of(index, day).meaning != sources.meaning:
            left_out.add(day)
            fingerprints.pop(day, None)
            continue
        if day in fingerprints:
            say(f"Keeping {day} as it is: the log has lost rows of it (--force restates it)")
        fingerprints[day] = record.fingerprint
        kept_days.add(day)
    if left_out:
        say(f"Leaving out {listed(left_out)}: read with other roles, and no longer in the log")
    return fingerprints, kept_days


def rows_by_day(
    index: LogIndex, built: Mapping[date, Record], rotated: Collection[date]
) -> dict[date, int]:
    """Return how many rows the log has on each day, or had before the day was `rotated`."""
    in_log = {day: sum(part.rows for part in index.on(day)) for day in index.days}
    return in_log | {day: built[day].details["rows_in"] for day in rotated}


def has_lost_only_earlier_days(index: LogIndex, day: date, built: Mapping[date, Record]) -> bool:
    """Return whether the only change since `day` was built is that earlier days were rotated away.

    Those are days whose ids or clicks it was compared with. Its stored events are still right then.
    """
    if not (recorded_content := recorded_sources(built[day]).content):
        return False
    current_content = index.content(day)
    changed_days = {
        date.fromisoformat(key.split()[1])
        for key, _ in recorded_content.items() ^ current_content.items()
    }
    return (
        index.fingerprint(recorded_content) == built[day].fingerprint
        and all(other < day for other in changed_days)
        and changed_days == rotated_days(index, built, changed_days)
    )


def rotated_days(
    index: LogIndex, built: Mapping[date, Record], days: Collection[date]
) -> set[date]:
    """Return those of `days` that were built with today's roles, and have since been rotated."""
    return {
        day
        for day in days
        if day in built
        and (recorded := recorded_sources(built[day]))
        and recorded.meaning == sources_of(index, day).meaning
        and (day not in index.days or was_rotated(index, day, recorded))
    }


def was_rotated(index: LogIndex, day: date, recorded: Sources) -> bool:
    """Return whether the day lost rows to the log's rotation, rather than to a correction.

    Lost rows count as rotated if they went with files that no new ones replace, or are most of the
    day's rows, or belong to the log's oldest day.
    """
    current = sources_of(index, day)
    for log_and_day, before in recorded.rows.items():
        after = current.rows.get(log_and_day, {})
        removed_rows = sum(rows for file, rows in before.items() if file not in index.file_names)
        added_rows = sum(rows for file, rows in after.items() if file not in before)
        min_rows = sum(before.values()) * (1 if day == index.first_day else 0.5)
        if removed_rows > added_rows or (
            current.meaning == recorded.meaning and sum(after.values()) < min_rows
        ):
            return True
    return False
