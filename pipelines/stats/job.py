"""The statistics stage."""

from datetime import date

from pipelines.config import Config
from pipelines.ingest.floods import with_flood_marked
from pipelines.ledger import Outcome
from pipelines.stage import Job, span
from pipelines.stats import items, positions
from pipelines.tables import on_days

VERSION = 2  # raised when the same events give other statistics, so that they are rebuilt


def lookback(config: Config) -> int:
    return items.lookback(config.stats)


def build(job: Job) -> dict[date, Outcome]:
    warehouse, settings, where = job.warehouse, job.config.stats, on_days(job.days)
    events = job.read("events", "ingest")
    events = with_flood_marked(events, events).where("NOT _is_flood")
    rows = positions.position_stats(events, job.days, settings) if job.config.log.position else []
    warehouse.replace("position_stats", warehouse.frame(rows, positions.SCHEMA), where)
    warehouse.replace("item_stats", items.item_stats(events, job.days, settings), where)
    return {
        day: Outcome(job.ledger.rows_out("ingest", span(day, -lookback(job.config), -1)), count)
        for day, count in warehouse.count_by_day("item_stats", job.days).items()
    }
