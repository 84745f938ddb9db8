"""Keep the stored events of days whose rows have been rotated away, that is, removed from the
log."""

from collections.abc import Collection, Mapping
from datetime import date, timedelta
from typing import NamedTuple

from pipelines.engine.ledger import Record
from pipelines.runtime.console import say
from pipelines.runtime.days import listed
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.index import LogIndex
from pipelines.stages.ingest.parsing import roles_of, source_of
from pipelines.stages.ingest.parts import rows_by_hour
from pipelines.stages.ingest.rotation import has_lost_whole_files, is_cut_by_age, is_oldest


class Sources(NamedTuple):
    """The rows that a day's events came from, as the column `sources` of `runs` keeps them."""

    rows: dict[str, dict[str, int]]  # row counts by log and day, then by file
    meaning: str  # a fingerprint of the roles and the time zone
    content: dict[str, int] | None = None  # a hash of the rows, by log and day
    hours: dict[str, list[int]] = {}  # row counts by log and day, then by hour


def log_and_day(key: str) -> tuple[str, date]:
    side, day = key.split()
    return side, date.fromisoformat(day)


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
    hours = {key: rows_by_hour(index.parts[log_and_day(key)]) for key in rows}
    return Sources(rows, meaning, index.content(day), hours)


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
        if day in fingerprints and (force or not was_rotated(index, day, built)):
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
        log_and_day(key)[1] for key, _ in recorded_content.items() ^ current_content.items()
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
        and (day not in index.days or was_rotated(index, day, built))
    }


def was_rotated(index: LogIndex, day: date, built: Mapping[date, Record]) -> bool:
    """Return whether a day that is still in the log has lost rows to its rotation.

    Whole files count as rotated where the log begins, or after a day that has lost files too, as
    when one of its folders is kept for a shorter time. Any other loss is a deletion.
    """
    recorded, earlier = recorded_sources(built[day]), built.get(day - timedelta(1))
    is_same_reading = sources_of(index, day).meaning == recorded.meaning
    earlier_files = set().union(*recorded_sources(earlier).rows.values()) if earlier else set()
    for key, before in recorded.rows.items():
        (side, dated), rows = log_and_day(key), sum(before.values())
        is_reached = is_oldest(index, side, dated, rows) or bool(
            earlier_files - before.keys() - index.file_names
        )
        if is_reached and has_lost_whole_files(index, side, dated, before):
            return True
        if is_same_reading and is_cut_by_age(index, side, dated, rows, recorded.hours.get(key, ())):
            return True
    return False
