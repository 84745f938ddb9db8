"""Which days of which stages a run needs, and the fingerprint that each must have. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cache

from pipelines.config import Config
from pipelines.fingerprint import fingerprint
from pipelines.stage import Stage, span


class Plan:
    """A day's fingerprint covers its settings and the fingerprints of all that it reads, so a
    change to a log file or a setting reaches exactly the days that depend on it."""

    def __init__(self, stages: Sequence[Stage], config: Config, events: Mapping[date, str]) -> None:
        """`events` has the fingerprint of each day of the log."""
        self.config, self.events = config, events
        self.stages = {stage.name: stage for stage in stages}
        self.settings = cache(lambda stage: fingerprint(stage.depends_on(config)))
        self.first = min(events, default=date.max)
        self.needed: dict[str, dict[date, str]] = {stage.name: {} for stage in stages}

    def aim_at(self, names: Iterable[str], day: date) -> None:
        for stage in map(self.stages.__getitem__, names):
            if self.has(stage, day):
                self.need(stage, day)

    def has(self, stage: Stage, day: date) -> bool:
        """Whether the log gives the stage anything to work on for that day."""
        if not stage.applies(self.config):
            return False
        return day in self.events if stage.follows_events else day > self.first

    def need(self, stage: Stage, day: date) -> str:
        needed = self.needed[stage.name]
        if day not in needed:
            if inputs := self.inputs(stage, [day]):
                needed[day] = fingerprint(stage.name, day, self.settings(stage), inputs)
            else:
                needed[day] = self.events[day]
        return needed[day]

    def inputs(self, stage: Stage, days: Iterable[date]) -> dict[str, dict[date, str]]:
        inputs = {}
        for name, (first, last) in stage.reads(self.config).items():
            source = self.stages[name]
            read = sorted({other for day in days for other in span(day, first, last)})
            inputs[name] = {day: self.need(source, day) for day in read if self.has(source, day)}
        return inputs
