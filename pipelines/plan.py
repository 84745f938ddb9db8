"""Which days of which stages a run needs, and the fingerprint that each must have. No I/O."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache

from pipelines.config import Config
from pipelines.fingerprint import ModelKey, Slot, fingerprint
from pipelines.ledger import Built
from pipelines.stage import Stage, span


@dataclass(frozen=True)
class Facts:
    """What there is, besides the config."""

    events: Mapping[date, str]  # the fingerprint of each day of the log
    dimensions: Callable[[date], tuple[int, ...]] = lambda day: ()  # a hash of each, for that day
    trained: Mapping[date, str] = field(default_factory=dict)  # each day's latest model
    pins: Mapping[Slot, ModelKey] = field(default_factory=dict)  # what rollbacks put in service
    restored: ModelKey | None = None  # serves every day, whatever the config would train
    published: Mapping[tuple[str, date], Built] = field(default_factory=dict)  # it is to stay
    served: Mapping[date, ModelKey] = field(default_factory=dict)  # the models behind that
    position: str | None = None  # `log.position`, if the order of a list of items stands for it


class Plan:
    """A day's fingerprint covers its settings and the fingerprints of all that it reads, so a
    change to a log file or a setting reaches exactly the days that depend on it."""

    def __init__(
        self, stages: Sequence[Stage], config: Config, facts: Facts, days: Iterable[date]
    ) -> None:
        """`days` are those that the run is for."""
        if facts.position and not config.log.position:
            log = config.log.model_copy(update={"position": facts.position})
            config = config.model_copy(update={"log": log})
        self.config, self.facts, self.days = config, facts, sorted(days)
        self.stages = {stage.name: stage for stage in stages}
        self.first = min(facts.events, default=date.max)
        self.needed: dict[str, dict[date, str]] = {stage.name: {} for stage in stages}
        self.training_day = cache(self._training_day)
        self._fingerprints: dict[tuple[Stage, date], str] = {}
        self._settings = cache(lambda stage, held: fingerprint(stage.depends_on(config, held)))
        self.training_days = set(filter(None, map(self.training_day, self.days)))

    def aim_at(self, names: Iterable[str], days: Iterable[date]) -> None:
        """Need those days of those stages, and all that they read."""
        stages = [self.stages[name] for name in names]
        for day in sorted(days):
            for stage in stages:
                dated = self.training_day(day) if stage.name == "train" else day
                if not dated or not self.has(stage, dated):
                    continue
                if stage.name == "train" and day in self.facts.served:
                    self._need_inputs(stage, dated)  # the day has its model, but audits read these
                else:
                    self._need(stage, dated)

    def has(self, stage: Stage, day: date) -> bool:
        """Whether the log gives the stage anything to work on for that day."""
        if stage.name == "train":
            return self.training_day(day) == day
        if not stage.applies(self.config) or (stage.uses_model and not self.training_day(day)):
            return False
        return day in self.facts.events if stage.follows_events else day > self.first

    def inputs(self, stage: Stage, days: Iterable[date]) -> dict[str, dict[date, str]]:
        inputs = {}
        for name, (first, last) in stage.reads(self.config).items():
            if name == "train":
                models = map(self._previous_model if first else self.model, days)
                inputs[name] = dict(filter(None, models))
                continue
            source = self.stages[name]
            read = sorted({other for day in days for other in span(day, first, last)})
            inputs[name] = {d: self.fingerprint(source, d) for d in read if self.has(source, d)}
        return inputs

    def fingerprint(self, stage: Stage, day: date) -> str:
        if not stage.reads(self.config):
            return self.facts.events[day]
        if built := self.facts.published.get((stage.name, day)):
            basis = self.basis(stage, day)
            is_same = basis == built.basis
            return built.fingerprint if is_same else fingerprint(built.fingerprint, basis)
        if (stage, day) not in self._fingerprints:
            settings, inputs = self.settings(stage, day), self.inputs(stage, [day])
            self._fingerprints[stage, day] = fingerprint(stage.name, day, settings, inputs)
        return self._fingerprints[stage, day]

    def settings(self, stage: Stage, day: date) -> str:
        shared = self._settings(stage, self.facts.dimensions(day))
        own = stage.depends_on_day(self.config, day)
        return fingerprint(shared, own) if own else shared

    def basis(self, stage: Stage, day: date) -> dict[str, str]:
        """The fingerprint in parts, by which a change can be explained.

        Published lists follow no change. Published predictions follow only their day's events,
        for the sake of late clicks and late rows.
        """
        read = {name: fingerprint(days) for name, days in self.inputs(stage, [day]).items()}
        if built := self.facts.published.get((stage.name, day)):
            return built.basis | ({"ingest": read["ingest"]} if stage.follows_events else {})
        return {"settings": self.settings(stage, day), **read}

    def model(self, day: date) -> ModelKey | None:
        """The one that is to serve the day."""
        if day in self.facts.served:
            return self.facts.served[day]
        if self.facts.restored or not (dated := self.training_day(day)):
            return self.facts.restored
        pinned = self.facts.pins.get(self.slot(dated))
        return pinned if pinned and pinned.day <= day else self.own_model(dated)

    def slot(self, training_day: date) -> Slot:
        return Slot(training_day, self.settings(self.stages["train"], training_day))

    def do_without(self, training_day: date) -> None:
        """Its training failed, so later ones start from whichever model there is."""
        self.training_days.discard(training_day)
        self._fingerprints = {k: v for k, v in self._fingerprints.items() if k[1] <= training_day}

    def own_model(self, training_day: date) -> ModelKey:
        return ModelKey(training_day, self.fingerprint(self.stages["train"], training_day))

    def _previous_model(self, day: date) -> ModelKey | None:
        """The latest that there is, or that this run will have made. No other is made for it."""
        earlier = [other for other in {*self.training_days, *self.facts.trained} if other < day]
        if not earlier:
            return None
        last = max(earlier)
        if (pinned := self.facts.pins.get(self.slot(last))) and pinned.day < day:
            return pinned
        is_planned = last in self.training_days
        return self.own_model(last) if is_planned else ModelKey(last, self.facts.trained[last])

    def _training_day(self, day: date) -> date | None:
        """The calendar decides, so that it does not matter which days were run, or in what order.

        Where the day that is due has no earlier rows, the first that has takes its place.
        """
        train = self.config.train
        for dated in span(day, -((day.toordinal() - 1) % train.every_days), 0):
            ages = range(1, train.window_days + 1)
            if any(dated - timedelta(age) in self.facts.events for age in ages):
                return dated
        return None

    def _need(self, stage: Stage, day: date) -> None:
        if day not in self.needed[stage.name]:
            self.needed[stage.name][day] = self.fingerprint(stage, day)
            self._need_inputs(stage, day)

    def _need_inputs(self, stage: Stage, day: date) -> None:
        for name, days in self.inputs(stage, [day]).items():
            # A model is trained only if it is aimed at: any other is there already.
            for other in days if name != "train" else ():
                self._need(self.stages[name], other)
