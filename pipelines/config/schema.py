"""The whole config. Each section is defined beside the code that it configures."""

from typing import Self
from zoneinfo import available_timezones

from pydantic import field_validator, model_validator

from pipelines.io.sources.settings import Source
from pipelines.runtime.errors import suggest
from pipelines.runtime.settings import CatalogName, Days, Location, Options, Section, Text
from pipelines.stages.audit.settings import Audit
from pipelines.stages.features.settings import Dimension, Fields
from pipelines.stages.ingest.settings import Log
from pipelines.stages.outcomes.settings import Outcomes
from pipelines.stages.recommend.settings import Recommend
from pipelines.stages.stats.settings import Stats
from pipelines.stages.train.settings import Train


class Mlflow(Section):
    """The section `mlflow`."""

    tracking_uri: Text | None = None
    """This is the tracking server's address. The default is the variable `MLFLOW_TRACKING_URI`."""

    experiment: Text = "dib"
    """Each model is one run of this experiment, which is created if need be."""


class Config(Section):
    """The settings of one YAML file."""

    warehouse: Location
    """dib writes its tables and models under this folder or URL."""

    catalog: CatalogName | None = None
    """The tables are registered in this schema of Spark's catalog, such as `analytics.dib`."""

    timezone: str = "UTC"
    """Days begin at midnight in this time zone, and times without an offset are read in it."""

    keep_days: Days | None = None
    """`dib maintain` deletes the days, models and exports that are older than this many days,
    except what the kept days were built from. By default nothing is deleted."""

    log: Log
    """This section says where the click log is and what its columns mean."""

    dimensions: list[Dimension] = []
    """Each of these tables, such as one of users or of items, is joined to the log by a key."""

    fields: Fields = Fields()
    """This section says which fields the model takes as inputs, and of what kind each is."""

    outcomes: Outcomes = {}
    """The model predicts each of these besides the click, such as a purchase or its revenue."""

    stats: Stats = Stats()
    """This section says how the statistics of items and positions are computed."""

    train: Train = Train()
    """This section chooses the model, and says when and how it is trained."""

    recommend: Recommend = Recommend()
    """This section says how each user's list of top items is made."""

    audit: Audit = Audit()
    """This section sets the limits that a stage's output must meet before it is written."""

    mlflow: Mlflow | None = None
    """This section says where each model's settings, metrics and export are logged."""

    spark: Options = {}
    """These settings are passed to Spark, such as `driver.memory: 8g` or `master: local[4]`.
    Flags given to `spark-submit` override them."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name != "UTC" and name not in (zones := available_timezones()):
            raise ValueError(f"{name!r} is not a time zone; {suggest(name, zones)}")
        return name

    @model_validator(mode="after")
    def _outcomes_can_be_dated(self) -> Self:
        if not self.log.time and any(outcome.log for outcome in self.outcomes.values()):
            raise ValueError("an outcome's own log needs log.time, to apply its window")
        return self

    @property
    def sources(self) -> list[Source]:
        """Return the settings of everything that a run reads rows from."""
        log, recommend = self.log, self.recommend
        sources = [log, log.clicks, *self.dimensions, recommend.candidates, recommend.popularity]
        return list(filter(None, [*sources, *(outcome.log for outcome in self.outcomes.values())]))

    @property
    def locations(self) -> list[str]:
        """Return every path that a run reads or writes."""
        return [self.warehouse, *(source.path for source in self.sources if source.path)]
