"""Index the outcomes' own logs, and attribute their rows to impressions.

Such a log is indexed and parsed as a click log is.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.io.frames import on_days
from pipelines.io.sources.listing import list_files
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.ingest.index import LogIndex, index_log
from pipelines.stages.ingest.limits import refuse_bad_days
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS
from pipelines.stages.ingest.parts import rows_by_hour
from pipelines.stages.ingest.rotation import has_lost_whole_files, is_cut_by_age, is_oldest
from pipelines.stages.ingest.undated import undated_parts
from pipelines.stages.outcomes.settings import OutcomeLog
from pipelines.stages.outcomes.values import in_log

DAY_SECONDS = 86_400


@contextmanager
def named_in_errors(name: str) -> Iterator[None]:
    """Make the messages of the click log's code name the outcome's own keys."""
    try:
        yield
    except DibError as error:
        raise DibError(str(error).replace("log.clicks", f"outcomes.{name}.log")) from None


def wait_days(config: Config) -> int:
    """Return how many days after its impression an outcome may be dated."""
    hours = (outcome.log.window_hours for outcome in config.outcomes.values() if outcome.log)
    return math.ceil(max(hours, default=0) / 23)  # a day may have 23 hours


def meanings(config: Config, owner: str) -> dict[str, str]:
    """Return a fingerprint of what each outcome's values in one log stand for."""
    return {
        name: fingerprint(each.value, each.kind) for name, each in in_log(config, owner).items()
    }


@dataclass(frozen=True)
class OutcomeLogs:
    indexes: Mapping[str, LogIndex]  # by the outcome that names the log

    def is_rotated(self, name: str, day: date, record: Record | None) -> bool:
        """Return whether the day has lost all its rows since `record`, or its oldest ones."""
        if not (recorded := record.details["sources"].get(name) if record else None):
            return False
        index, rows = self.indexes[name], recorded["rows"]
        is_gone = rows > 0 and not index.on(day, CLICKS)
        if is_gone or is_cut_by_age(index, CLICKS, day, rows, recorded.get("hours", ())):
            return True
        files = recorded.get("files", {})
        return is_oldest(index, CLICKS, day, rows) and has_lost_whole_files(
            index, CLICKS, day, files
        )

    def contents(self, built: Mapping[date, Record], day: date) -> dict[str, dict]:
        """Return what each log holds for the day, as `runs` is to record it.

        A log that is rotated, or no longer in the config, keeps what was recorded.
        """
        contents = dict(built[day].details["sources"]) if day in built else {}
        for name, index in self.indexes.items():
            if not self.is_rotated(name, day, built.get(day)):
                parts = index.on(day, CLICKS)
                contents[name] = {
                    "rows": sum(part.rows for part in parts),
                    "hash": sum(part.content for part in parts),
                    "hours": rows_by_hour(parts),
                    "files": {part.file: part.rows for part in parts},
                    "meanings": meanings(index.config, name),
                }
        return contents

    def hashes(self, built: Mapping[date, Record], day: date) -> dict[str, dict]:
        """Return as much of `contents` as decides the day's outcomes."""
        return {
            name: {key: content[key] for key in ("rows", "hash", "meanings")}
            for name, content in self.contents(built, day).items()
        }

    def rows(self, spark: SparkSession, name: str, days: Collection[date]) -> DataFrame | None:
        """Return the log's good rows of these days, less redeliveries. Refuse too many bad ones.

        `_latest` is the last moment at which each row's impression may have been shown.
        """
        index = self.indexes[name]
        log, by_day = index.config.log, [index.on(day, CLICKS) for day in days]
        if not (parts := [part for day_parts in by_day for part in day_parts]):
            return None
        with named_in_errors(name):
            refuse_bad_days(by_day, log.max_rejected_share)
            rows = index.parsed(spark, CLICKS, index.files_holding(parts, CLICKS))
        rows = rows.where(on_days(days)).where(F.col("_reason").isNull())
        assert log.clicks
        # Where the log has only dates, equal rows are separate orders, at any time of their day.
        is_timed = any(part.timed for parts in index.parts.values() for part in parts)
        leeway = log.clicks.clock_error_seconds if is_timed else 2 * DAY_SECONDS
        rows = rows.dropDuplicates(["_row"]) if is_timed else rows
        columns = (column for column in rows.columns if column[0] != "_")
        day_end = F.date_add("event_date", 1).cast("timestamp").cast("double") - 1e-3
        latest = F.least(seconds() + leeway, day_end)
        return rows.select(*columns, "_key", latest.alias("_latest"))

    def save(self) -> None:
        for index in self.indexes.values():
            index.save()


def index_outcome_logs(
    get_spark: Callable[[], SparkSession], config: Config, day: date
) -> OutcomeLogs:
    """Return the index of each outcome's own log. Nothing is written."""
    indexes = {}
    for name, outcome in config.outcomes.items():
        if outcome.log:
            # The label only keeps each index in a file of its own.
            log = config.log.model_copy(update={"clicks": outcome.log, "label": name})
            files = {IMPRESSIONS: [], CLICKS: list_files(outcome.log, f"outcomes.{name}.log")}
            with named_in_errors(name):
                as_clicks = config.model_copy(update={"log": log})
                indexes[name] = index_log(get_spark, as_clicks, day, files, True)
                undated_parts(indexes[name])
    return OutcomeLogs(indexes)


def seconds() -> Column:
    return F.col("event_time").cast("double")


def attributed(rows: DataFrame, impressions: DataFrame, settings: OutcomeLog) -> DataFrame:
    """Give each of a log's `rows` the `shown_date`, `event_id` and `shown_time` of its impression.

    That is the latest one with the same `_key`, if it is within the window, and else they are null.
    An impression counts from its `_since`.
    """
    impression = F.struct(
        F.col("event_date").alias("shown_date"), "event_id", F.col("event_time").alias("shown_time")
    )
    shown = impressions.where(F.exists("_key", F.isnotnull)).select(
        "_key", F.col("_since").cast("double").alias("_latest"), impression.alias("_shown")
    )
    timeline = Window.partitionBy("_key").orderBy("_latest", F.asc_nulls_last("_shown"))
    latest = F.last("_shown", True).over(timeline.rowsBetween(Window.unboundedPreceding, 0))
    both = rows.unionByName(shown, allowMissingColumns=True).withColumn("_match", latest)
    is_in_window = seconds() - F.col("_match.shown_time").cast("double") <= (
        3600 * settings.window_hours
    )
    matched = both.where("_shown IS NULL").withColumn(
        "_match", F.when(is_in_window, F.col("_match"))
    )
    return matched.select(*rows.columns, "_match.*")
