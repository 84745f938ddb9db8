"""The days and the rows that an audit of a model's output looks at."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from statistics import median

from pyspark.sql import Column
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.serving import ModelKey
from pipelines.engine.stage import History
from pipelines.stages.audit.labels import ENOUGH_ROWS
from pipelines.stages.audit.left_out import recorded_left_out
from pipelines.stages.ingest.events import lot

USUAL_DAYS = 7


@dataclass(frozen=True)
class AuditTarget:
    """The day and the model whose output is audited, with the history to compare them with."""

    config: Config
    history: History
    day: date
    model: ModelKey

    def rows_on(self, day: date) -> int:
        """Return the number of rows that `features` has for the day."""
        return total_rows(self.history.records["features"], [day])

    def is_full(self, day: date) -> bool:
        """Return whether the day has enough rows to judge by."""
        return self.rows_on(day) >= ENOUGH_ROWS

    def days_before(self, day: date, count: int = USUAL_DAYS) -> list[date]:
        """Return the last `count` usable days of the training window of `day`, oldest first.

        A day is usable if its features are up to date, its scoring did not fail, and it is not left
        out.
        """
        config, history = self.config, self.history
        stats, length = history.records["stats"], config.train.window_days
        left_out = recorded_left_out(stats, self.day, length, config.stats)
        sound = (d for d in config.train.window(day) if d not in left_out)
        current = (other for other in sound if history.is_current("features", other))
        return [other for other in current if ("score", other) not in history.failed][-count:]

    def usual_rows(self) -> float:
        """Return the median number of rows of the recent usable days, or 0 if there are none."""
        earlier = self.days_before(self.day) if self.config.log.time else []
        return median(map(self.rows_on, earlier)) if earlier else 0

    def is_sampled(self, days: Collection[date], rows: int) -> Column:
        """Return a condition that holds for about `rows` events of each of the days."""
        return is_sampled({day: self.rows_on(day) for day in days}, rows)


def is_sampled(counts: Mapping[date, int], rows: int) -> Column:
    """Return a condition that holds for about `rows` events of each day.

    `counts` has the number of events of each day.
    """
    shares = ((day, rows / max(count, 1)) for day, count in counts.items())
    share = F.create_map(*(F.lit(part) for pair in shares for part in pair))
    return lot("audit") < share[F.col("event_date")]
