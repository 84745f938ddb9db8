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
from pipelines.engine.ledger import Ledger, total_rows
from pipelines.engine.serving import ModelKey, Models
from pipelines.io.frames import on_days, small_frame, union
from pipelines.io.warehouse import Warehouse
from pipelines.runtime.days import span
from pipelines.stages.audit.left_out import left_out_days
from pipelines.stages.evaluate.bootstrap import Estimates
from pipelines.stages.evaluate.catalogue import (
    ACTIVITY_GROUPS,
    POPULARITY_GROUPS,
    PREFIX,
    equal_share_groups,
)
from pipelines.stages.evaluate.corrected import with_seen
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.stages.evaluate.stage import read_metrics
from pipelines.stages.stats.positions import SCHEMA

DAYS_SHOWN, DAYS_POOLED, VERSIONS_SEARCHED, CONTEXTS_SHOWN = 60, 7, 10, 4


@dataclass(frozen=True)
class Subject:
    """The day that a report is about. It loads each piece of data when a section first needs it."""

    config: Config
    history_of_models: Models
    day: date

    @property
    def ledger(self) -> Ledger:
        return self.history_of_models.ledger

    @property
    def warehouse(self) -> Warehouse:
        return self.ledger.warehouse

    @cached_property
    def served(self) -> dict[date, ModelKey]:
        """Return for each day the model whose scores `predictions` holds."""
        return self.history_of_models.serving(["score"])

    def daily(self, table: str) -> DataFrame:
        """Return the day's rows of a table."""
        return self.warehouse.read_days(table, [self.day])

    def small(self, table: str, days: int = 1) -> pd.DataFrame:
        """Collect a small table's last `days` days, up to and including the report's, into pandas.

        The frame is empty if there is no such table.
        """
        if not self.warehouse.exists(table):
            return pd.DataFrame()
        rows = self.warehouse.read_days(table, span(self.day, 1 - days, 0))
        return rows.toArrow().to_pandas()

    @cached_property
    def model(self) -> ModelKey | None:
        """Return the model whose scores `predictions` holds for the day, if there is one."""
        return self.served.get(self.day)

    @cached_property
    def models(self) -> pd.DataFrame:
        """Return the table `models`, indexed by `model_id`."""
        if not self.warehouse.exists("models"):
            return pd.DataFrame()
        return self.warehouse.read("models").toArrow().to_pandas().set_index("model_id")

    @cached_property
    def record(self) -> pd.Series | None:
        """Return the row of `models` for the day's model, if there is one."""
        name = self.model and self.model.model_id
        return self.models.loc[name] if name in self.models.index else None

    @cached_property
    def metrics(self) -> Estimates:
        """Return the day's metrics for the model that served it, by slice and metric name."""
        if not (self.model and self.warehouse.exists("metrics")):
            return {}
        return read_metrics(self.warehouse.read("metrics"), self.day, self.model)

    @cached_property
    def history(self) -> pd.DataFrame:
        """Return the rows of `metrics` for all models, on the last `DAYS_SHOWN` days."""
        return self.small("metrics", DAYS_SHOWN)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Return the day's rows of `comparisons`, each with a `name` to show.

        The name is the method, with the backbone if several were compared.
        """
        rows = self.small("comparisons")
        if rows.empty:
            return rows
        is_mixed = rows.backbone.nunique() > 1
        return rows.assign(name=rows.method + " on " + rows.backbone if is_mixed else rows.method)

    @cached_property
    def compared_by(self) -> pd.DataFrame:
        """Return the rows of `comparisons` for the most telling slice and metric that they have.

        Uniform rows are preferred to all rows, and then AUC to the recall of the lists.
        """
        rows, recall = self.comparisons, f"{PREFIX}recall@{self.config.recommend.k}"
        measures = product(("uniform", "all"), ("auc", recall)) if len(rows) else ()
        candidates = (
            rows[(rows["slice"] == name) & (rows.metric == metric)] for name, metric in measures
        )
        return next(filter(len, candidates), pd.DataFrame())

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Return the day's rows of `position_stats`."""
        return self.small("position_stats").reindex(columns=SCHEMA.names)

    @cached_property
    def main_curves(self) -> dict[str, pd.DataFrame]:
        """Return the curves of the most shown contexts, by name, each indexed by position.

        If the log has at most one context, its curve has an empty name. Otherwise the curve of all
        contexts together is left out, since it describes none of them. So is any curve with only
        one position.
        """
        rows = self.curves.fillna({"context": ""})
        shown = rows[rows.context != ""].groupby("context").impressions.sum()
        names = shown.nlargest(CONTEXTS_SHOWN).index if len(shown) > 1 else [""]
        by_context = {name: rows[rows.context == name].set_index("position") for name in names}
        return {name: curve.sort_index() for name, curve in by_context.items() if len(curve) > 1}

    @cached_property
    def pooled_days(self) -> list[date]:
        """Return the recent days whose slates are pooled to estimate the lift.

        A day counts if it is not left out, and its model has the method and backbone of the
        report's model and was not trained for a later day.
        """
        if self.record is None:
            return []
        kind, served = ["method", "backbone"], self.served
        alike = self.models.index[(self.models[kind] == self.record[kind]).all(axis=1)]
        days = [
            day
            for day in span(self.day, 1 - DAYS_POOLED, 0)
            if day in served and served[day].model_id in alike and served[day].day <= day
        ]
        return sorted(set(days) - left_out_days(self.warehouse.read_days, self.config, days).keys())

    @cached_property
    def slates(self) -> Slates | None:
        """Return a sample of the slates of the `pooled_days`, or None without such days or curves.

        Each row has its user's `activity` group and its item's `popularity` group.
        """
        if not (self.pooled_days and self.main_curves):
            return None
        window = on_days(span(self.day, -self.config.train.window_days, -1))
        events = self.warehouse.read("events").where(window).dropna(subset=["user_id"])
        activity = events.groupBy("user_id").agg(F.count("*").alias("n"))
        popularity = self.daily("item_stats").select("item_id", F.col("clicks").alias("n"))
        rows = self.warehouse.read_days("predictions", self.pooled_days)
        for key, counted, groups, kind in (
            ("user_id", activity, ACTIVITY_GROUPS, "activity"),
            ("item_id", popularity, POPULARITY_GROUPS, "popularity"),
        ):
            group = equal_share_groups(counted, groups, kind)[0]
            rows = rows.join(counted, key, "left").withColumn(kind, group).drop("n")
        count = total_rows(self.ledger.records["score"], self.pooled_days)
        sample = slate_sample(rows, count, "activity", "popularity")
        return Slates(sample, self.curves, self.config.stats)

    @cached_property
    def items(self) -> pd.DataFrame:
        """Return a histogram of the items by their number of `impressions`, the most shown first.

        Each row says how many `items` have that number, and how many `clicks` they have together.
        """
        if not self.warehouse.exists("item_stats"):
            return pd.DataFrame()
        shown = self.daily("item_stats").where("impressions > 0").groupBy("impressions")
        histogram = shown.agg(F.count("*").alias("items"), F.sum("clicks").alias("clicks"))
        return histogram.toArrow().to_pandas().sort_values("impressions", ascending=False)

    def with_seen(self, rows: DataFrame) -> DataFrame:
        """Add each row's examination as `seen`, from the day's `position_stats`.

        Statistics that an earlier release stored lack some columns, which are filled with nulls.
        """
        curves = union(
            [self.daily("position_stats"), small_frame(self.warehouse.spark, [], SCHEMA)]
        )
        return with_seen(rows, curves, self.config.stats)

    @cached_property
    def predictions(self) -> DataFrame:
        """Return the day's predictions, with each row's examination as `seen`."""
        return self.with_seen(self.daily("predictions"))

    def replaced_predictions(self, models: Collection[str]) -> DataFrame | None:
        """Return the day's predictions by one of `models`, which are model ids, or else None.

        Another model may have replaced them since, so the table's recent versions are searched.
        """
        published = self.history_of_models.ever_published()
        if not any(day == self.day and model.model_id in models for day, model in published):
            return None
        for version in range(self.warehouse.version("predictions"))[::-1][:VERSIONS_SEARCHED]:
            with suppress(PySparkException, Py4JJavaError):  # its files were vacuumed
                rows = self.warehouse.read("predictions", version).where(on_days([self.day]))
                if any(row.model_id in models for row in rows.take(1)):
                    return rows
        return None
