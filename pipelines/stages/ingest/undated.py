"""Limit the rows with no readable time. They belong to no day, so they are checked on arrival."""

from statistics import median

from pipelines.stages.ingest.index import LogIndex, entry_key
from pipelines.stages.ingest.limits import allowance, too_many_bad_rows_error
from pipelines.stages.ingest.parts import Part

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"  # this folder collects undated rows of all days


def undated_parts(index: LogIndex) -> list[Part]:
    """Return the parts for the undated rows of the files just scanned. `bad` counts the new rows.

    Refuse too many undated rows, both among all new rows and in any one new file.
    """
    limit, all_undated = index.config.log.max_rejected_share, []
    for side, files in index.scanned.items():
        days = [
            parts for (part_side, day), parts in index.parts.items() if part_side == side and day
        ]
        usual_day_rows = median([sum(part.rows for part in parts) for parts in days] or [0])
        changed_parts = [part for file in files for part in new_parts(index, side, file.name)]
        undated, rows = (
            [part for part in changed_parts if part.day is None],
            sum(part.rows for part in changed_parts),
        )
        if sum(part.bad for part in undated) > allowance(rows, usual_day_rows, limit):
            raise too_many_bad_rows_error(undated, rows, "that are new", limit)
        for name, (part, size) in index.undated_by_data_file.get(side, {}).items():
            is_new = entry_key(side, part.file) not in index.replaced
            if (
                is_new
                and NULL_PARTITION not in name
                and part.bad > limit * max(size, usual_day_rows)
            ):
                raise too_many_bad_rows_error([part], size, f"of {name}", limit)
        all_undated += undated
    return all_undated


def new_parts(index: LogIndex, side: str, file: str) -> list[Part]:
    """Return the file's parts for the days that have changed, and a part for its new undated rows.

    The parts of a Delta table, or of a file that is appended to, count its old rows too. The
    undated rows that it had before are therefore subtracted.
    """
    old_entry = index.replaced.get(entry_key(side, file))
    old_parts = {part.day: part for part in old_entry.parts} if old_entry else {}
    parts = index.entry(side, file).parts
    is_appended = any(part.day in old_parts for part in parts if part.day)
    changed_parts = []
    for part in parts:
        old_part = old_parts.get(part.day)
        if part.day is None:
            added = max(part.bad - old_part.bad, 0) if old_part and is_appended else part.bad
            changed_parts.append(part.model_copy(update={"rows": added, "bad": added}))
        elif not old_part or old_part.content != part.content:
            changed_parts.append(part)
    return changed_parts
