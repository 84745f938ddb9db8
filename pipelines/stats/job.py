"""The statistics stage."""

from datetime import date

from pipelines.audit.left_out import daily_totals, in_agreement, judged, tell_left_out
from pipelines.config import Config
from pipelines.ingest.floods import with_flood_marked
from pipelines.ledger import Outcome
from pipelines.sources.reading import union
from pipelines.stage import Job, span
from pipelines.stats import items, positions
from pipelines.tables import on_days

VERSION = 3  # raised when the same events give other statistics, so that they are rebuilt


def lookback(config: Config) -> int:
    return items.lookback(config.stats)


def window(config: Config, day: date) -> list[date]:
    """Return the days that the statistics of `day` sum up."""
    return span(day, -lookback(config), -1)


def excluded_by_hand(config: Config, day: date) -> list[date]:
    return [other for other in window(config, day) if other in config.log.exclude_days]


def build(job: Job) -> dict[date, Outcome]:
    config, warehouse, where = job.config, job.warehouse, on_days(job.days)
    events = job.read("events", "ingest")
    events = with_flood_marked(events, events).where("NOT _is_flood")
    totals = daily_totals(events)
    left_out = {day: judged(totals, window(config, day), config) for day in job.days}
    latest_reasons = {d: why for day in sorted(job.days) for d, why in left_out[day].items()}
    tell_left_out(latest_reasons, "statistics and counters")

    curves, item_stats = [], []
    for days, skipped in in_agreement(left_out, lookback(config)):
        counted = events.where(f"NOT {on_days(skipped)}")
        if config.log.position:
            curves += positions.position_stats(counted, days, config.stats)
        item_stats.append(items.item_stats(counted, days, config.stats, skipped))
    warehouse.replace("position_stats", warehouse.frame(curves, positions.SCHEMA), where)
    warehouse.replace("item_stats", union(item_stats), where)
    return {
        day: Outcome(
            job.ledger.rows_out("ingest", window(config, day)), count, left_out=left_out[day]
        )
        for day, count in warehouse.count_by_day("item_stats", job.days).items()
    }
