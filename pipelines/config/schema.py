"""The whole config. Each section is defined beside the code that it configures."""

from zoneinfo import available_timezones

from pydantic import field_validator

from pipelines.runtime.errors import suggest
from pipelines.runtime.settings import Location, Options, Section
from pipelines.stages.audit.settings import Audit
from pipelines.stages.features.settings import Dimension, Fields
from pipelines.stages.ingest.settings import Log
from pipelines.stages.recommend.settings import Recommend
from pipelines.stages.stats.settings import Stats
from pipelines.stages.train.settings import Train


class Config(Section):
    warehouse: Location
    """Where the tables go."""

    timezone: str = "UTC"
    """Where a day begins, and the zone of times that have no offset."""

    log: Log
    """The sections below."""

    dimensions: list[Dimension] = []
    """The sections below."""

    fields: Fields = Fields()
    """The sections below."""

    stats: Stats = Stats()
    """The sections below."""

    train: Train = Train()
    """The sections below."""

    recommend: Recommend = Recommend()
    """The sections below."""

    audit: Audit = Audit()
    """The sections below."""

    spark: Options = {}
    """Spark settings, such as `driver.memory: 8g` or `master: local[4]`. Flags given to `spark-
    submit` win."""

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        if name != "UTC" and name not in (zones := available_timezones()):
            raise ValueError(f"{name!r} is not a time zone; {suggest(name, zones)}")
        return name

    @property
    def locations(self) -> list[str]:
        """Every path that a run reads or writes."""
        log, lists = self.log, self.recommend
        sources = [log, log.clicks, *self.dimensions, lists.candidates, lists.popularity]
        return [self.warehouse, *(source.path for source in sources if source)]
