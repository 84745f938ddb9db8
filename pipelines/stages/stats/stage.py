"""The statistics stage: sum up the days before each day, by item and by position."""

from datetime import date

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import Inputs, Output, Stage, Workspace
from pipelines.io.frames import on_days, small_frame, union
from pipelines.runtime.days import span
from pipelines.stages.audit.left_out import (
    daily_totals,
    group_by_left_out_days,
    judged,
    print_left_out,
)
from pipelines.stages.ingest.floods import cached_flooding_users, with_flood_marked
from pipelines.stages.stats import items, positions


def lookback(config: Config) -> int:
    """Return how many days before a day its statistics read."""
    return items.lookback(config.stats)


def window(config: Config, day: date) -> list[date]:
    """Return the days that the statistics of `day` sum up."""
    return span(day, -lookback(config), -1)


def excluded_by_hand(config: Config, day: date) -> list[date]:
    """Return the days in the window of `day` that `log.exclude_days` names."""
    return [other for other in window(config, day) if other in config.log.exclude_days]


def build(config: Config, inputs: Inputs, workspace: Workspace) -> Output:
    """Return `item_stats` and `position_stats` for the days, and record which days were left out.

    Floods do not count, and nor do days that are broken or named in `log.exclude_days`.
    """
    flooders = cached_flooding_users(inputs, workspace)
    events = with_flood_marked(inputs.table("events"), flooders).where("NOT _is_flood")
    totals = daily_totals(events)
    left_out = {day: judged(totals, window(config, day), config) for day in inputs.days}
    latest_reasons = {d: why for day in sorted(inputs.days) for d, why in left_out[day].items()}
    print_left_out(latest_reasons, "statistics and counters")

    curves, item_stats, row_count = [], [], total_rows(inputs.records["ingest"])
    for days, skipped in group_by_left_out_days(left_out, lookback(config)):
        counted_events = events.where(f"NOT {on_days(skipped)}")
        if config.log.position:
            curves += positions.position_stats(counted_events, days, config.stats, row_count)
        item_stats.append(items.item_stats(counted_events, days, config.stats, skipped))
    tables = {
        "item_stats": union(item_stats),
        "position_stats": small_frame(workspace.spark, curves, positions.SCHEMA),
    }
    rows_read = {
        day: total_rows(inputs.records["ingest"], window(config, day)) for day in inputs.days
    }
    return Output(
        tables, {d: {"rows_in": rows_read[d], "left_out": left_out[d]} for d in inputs.days}
    )


STAGE = Stage(
    "stats",
    version=4,
    writes=("item_stats", "position_stats"),
    reads=lambda config: {"ingest": (-lookback(config), -1)},
    build=build,
    depends_on=lambda config, dimension_hashes: config.stats,
    depends_on_day=excluded_by_hand,
    settings_name="the `stats` settings or `log.exclude_days`",
)
