"""The names under which a run locks the days of a stage."""

from collections.abc import Collection, Mapping
from datetime import date


def day_locks(days_by_stage: Mapping[str, Collection[date]]) -> list[str]:
    return [f"{stage} of {day}" for stage, days in days_by_stage.items() for day in days]


def whole_stage_lock(stage: str) -> str:
    """Name the lock that all readers of a stage share, and that dropping all its days takes."""
    return f"all {stage}"


def locked_days(lock_names: Collection[str]) -> dict[str, list[date]]:
    """Undo `day_locks`, and pass over the names of other locks."""
    days_by_stage: dict[str, list[date]] = {}
    for stage, is_day, day in (name.partition(" of ") for name in sorted(lock_names)):
        if is_day:
            days_by_stage.setdefault(stage, []).append(date.fromisoformat(day))
    return days_by_stage
