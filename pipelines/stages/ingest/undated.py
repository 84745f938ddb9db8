"""Rows with no readable time belong to no day, so they are judged as they arrive."""

from statistics import median

from pipelines.stages.ingest.index import LogIndex, entry_key
from pipelines.stages.ingest.limits import allowance, too_many
from pipelines.stages.ingest.parts import Part

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # its files gather such rows from all days


def undated_parts(index: LogIndex) -> list[Part]:
    """Return the undated rows of the files that were scanned, with `bad` counting the new ones.

    Too many are refused, both among all new rows and in any one new file.
    """
    limit, found = index.config.log.max_rejected_share, []
    for side, files in index.scanned.items():
        days = [parts for (own, day), parts in index.parts.items() if own == side and day]
        usual = median([sum(part.rows for part in parts) for parts in days] or [0])
        new = [part for file in files for part in new_parts(index, side, file.name)]
        undated, rows = [part for part in new if part.day is None], sum(part.rows for part in new)
        if sum(part.bad for part in undated) > allowance(rows, usual, limit):
            raise too_many(undated, rows, "that are new", limit)
        for name, (part, size) in index.undated_by_data_file[side].items():
            is_new = entry_key(side, part.file) not in index.replaced
            if is_new and NULL_PARTITION not in name and part.bad > limit * max(size, usual):
                raise too_many([part], size, f"of {name}", limit)
        found += undated
    return found


def new_parts(index: LogIndex, side: str, file: str) -> list[Part]:
    """The file's days that have changed, and its undated rows less those that it had before. A
    Delta table, or a file that is appended to, is scanned whole, and most of it is old."""
    earlier = index.replaced.get(entry_key(side, file))
    before = {part.day: part for part in earlier.parts} if earlier else {}
    parts = index.entry(side, file).parts
    is_appended = any(part.day in before for part in parts if part.day)
    new = []
    for part in parts:
        old = before.get(part.day)
        if part.day is None:
            added = max(part.bad - old.bad, 0) if old and is_appended else part.bad
            new.append(part.model_copy(update={"rows": added, "bad": added}))
        elif not old or old.content != part.content:
            new.append(part)
    return new
