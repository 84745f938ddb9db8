"""What the warehouse holds on a day. Only small tables and samples come to the driver."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import product

import pandas as pd
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.evaluate.bootstrap import Estimates
from pipelines.evaluate.catalogue import PREFIX
from pipelines.evaluate.corrected import with_seen
from pipelines.evaluate.job import read_metrics
from pipelines.fingerprint import ModelKey
from pipelines.ledger import Ledger
from pipelines.stage import span
from pipelines.stats.positions import SCHEMA
from pipelines.tables import Warehouse, on_days

DAYS_SHOWN, VERSIONS_SEARCHED = 60, 10


@dataclass(frozen=True)
class Subject:
    config: Config
    warehouse: Warehouse
    ledger: Ledger
    day: date

    def daily(self, table: str) -> DataFrame:
        return self.warehouse.read(table).where(on_days([self.day]))

    def small(self, table: str, days: int = 1) -> pd.DataFrame:
        """So many days of it, up to the day. Empty if there is no such table."""
        if not self.warehouse.exists(table):
            return pd.DataFrame()
        rows = self.warehouse.read(table).where(on_days(span(self.day, 1 - days, 0)))
        return rows.toArrow().to_pandas()

    @cached_property
    def model(self) -> ModelKey | None:
        """The one whose scores `predictions` holds."""
        return self.ledger.serving(["score"]).get(self.day)

    @cached_property
    def models(self) -> pd.DataFrame:
        """By `model_id`."""
        if not self.warehouse.exists("models"):
            return pd.DataFrame()
        return self.warehouse.read("models").toArrow().to_pandas().set_index("model_id")

    @cached_property
    def record(self) -> pd.Series | None:
        """The model's row of `models`."""
        name = self.model and self.model.model_id
        return self.models.loc[name] if name in self.models.index else None

    @cached_property
    def metrics(self) -> Estimates:
        if not (self.model and self.warehouse.exists("metrics")):
            return {}
        return read_metrics(self.warehouse, self.day)

    @cached_property
    def history(self) -> pd.DataFrame:
        """The metrics of all models, on the days that are shown."""
        return self.small("metrics", DAYS_SHOWN)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each with a `name`, which has the backbone if there are several."""
        rows = self.small("comparisons")
        if rows.empty:
            return rows
        is_mixed = rows.backbone.nunique() > 1
        return rows.assign(name=rows.method + " on " + rows.backbone if is_mixed else rows.method)

    @cached_property
    def compared_by(self) -> pd.DataFrame:
        """The rows of `comparisons` for the most telling measure that they have."""
        rows, recall = self.comparisons, f"{PREFIX}recall@{self.config.recommend.length}"
        measures = product(("uniform", "all"), ("auc", recall)) if len(rows) else ()
        each = (
            rows[(rows["slice"] == name) & (rows.metric == metric)] for name, metric in measures
        )
        return next(filter(len, each), pd.DataFrame())

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The day's `position_stats`."""
        return self.small("position_stats").reindex(columns=SCHEMA.names)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """The curve of all contexts together."""
        rows = self.curves[self.curves.context.isna()]
        return rows.set_index("position").sort_index() if len(rows) > 1 else pd.DataFrame()

    @cached_property
    def items(self) -> pd.DataFrame:
        """How many `items` have each number of `impressions`, most first, and their `clicks`."""
        if not self.warehouse.exists("item_stats"):
            return pd.DataFrame()
        shown = self.daily("item_stats").where("impressions > 0").groupBy("impressions")
        found = shown.agg(F.count("*").alias("items"), F.sum("clicks").alias("clicks"))
        return found.toArrow().to_pandas().sort_values("impressions", ascending=False)

    def with_seen(self, rows: DataFrame) -> DataFrame:
        return with_seen(rows, self.daily("position_stats"), self.config.stats)

    @cached_property
    def predictions(self) -> DataFrame:
        return self.with_seen(self.daily("predictions"))

    def replaced_predictions(self, models: Collection[str]) -> DataFrame | None:
        """The day's, by one of those models, if a recent version of the table still has them."""
        if not any(day == self.day and m.model_id in models for day, m in self.ledger.published):
            return None
        for version in range(self.warehouse.version("predictions"))[::-1][:VERSIONS_SEARCHED]:
            with suppress(PySparkException, Py4JJavaError):  # its files were vacuumed
                rows = self.warehouse.read("predictions", version).where(on_days([self.day]))
                if any(row.model_id in models for row in rows.take(1)):
                    return self.with_seen(rows)
        return None
