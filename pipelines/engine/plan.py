"""Which days of which stages a run needs, and the fingerprint that each must have. No I/O."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cache

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.engine.serving import ModelKey, Slot, training_day
from pipelines.engine.stage import Stage
from pipelines.runtime.days import span
from pipelines.runtime.fingerprint import fingerprint


@dataclass(frozen=True)
class PlanInputs:
    """What a plan must know of the log and the warehouse."""

    log_days: Mapping[date, str]  # the fingerprint of each day of the log
    rotated_days: Collection[date] = ()  # stored days that the log can no longer give
    dimension_hashes: Callable[[date], Mapping[str, int]] = lambda day: {}
    trained: Mapping[date, str] = field(default_factory=dict)  # each day's latest model
    rollbacks: Mapping[Slot, ModelKey] = field(default_factory=dict)
    # Published output that is to stay as it was served, by stage and day.
    published: Mapping[tuple[str, date], Record] = field(default_factory=dict)
    # The days whose model is settled, whatever the config would train for them.
    fixed_models: Mapping[date, ModelKey] = field(default_factory=dict)
    log_rows: Mapping[date, int] = field(default_factory=dict)  # by day, if the log has times
    held_back: Collection[date] = ()  # the days whose output last failed to be published
    # By stage, what its own sources other than the log hold for a day.
    contents: Mapping[str, Callable[[date], object]] = field(default_factory=dict)


class Plan:
    """A day's fingerprint covers its settings and the fingerprints of all that it reads, so a
    change to a log file or a setting reaches exactly the days that depend on it."""

    def __init__(
        self, stages: Sequence[Stage], config: Config, given: PlanInputs, days: Iterable[date] = ()
    ) -> None:
        """`days` are those that the run is for. Nothing is needed until `aim_at` is called."""
        self.config, self.given, self.days = config, given, sorted(days)
        self.stages = {stage.name: stage for stage in stages}
        (self.trainer,) = (stage for stage in stages if stage.trains)
        self.first_day = min(given.log_days, default=date.max)
        self.needed: dict[str, dict[date, str]] = {stage.name: {} for stage in stages}
        calendar = config.train.every_days, config.train.window_days, given.log_days
        self.training_day = cache(lambda day: training_day(day, *calendar))
        self.training_days = set(filter(None, map(self.training_day, self.days)))
        self._fingerprints: dict[tuple[Stage, date], str] = {}
        self._settings = cache(lambda stage, hashes: fingerprint(stage.depends_on(config, hashes)))

    def aim_at(self, names: Iterable[str], days: Iterable[date]) -> None:
        """Add those days of those stages to `needed`, with all that they read."""
        stages = [self.stages[name] for name in names]
        for day in sorted(days):
            for stage in stages:
                dated = self.training_day(day) if stage.trains else day
                if not dated or not self.has(stage, dated):
                    continue
                if stage.trains and day in self.given.fixed_models:
                    self._need_inputs(stage, dated)  # the day has its model, but audits read these
                else:
                    self._need(stage, dated)

    def has(self, stage: Stage, day: date) -> bool:
        """Return whether the log gives the stage anything to work on for that day."""
        if stage.trains:
            return self.training_day(day) == day
        if not stage.applies(self.config) or (stage.uses_model and not self.training_day(day)):
            return False
        return day in self.given.log_days if stage.follows_events else day > self.first_day

    def inputs(self, stage: Stage, days: Iterable[date]) -> dict[str, dict[date, str]]:
        """Return, by stage, the days that building these days reads, with their fingerprints."""
        inputs = {}
        for name, (first, last) in stage.reads(self.config).items():
            source = self.stages[name]
            if source.trains:
                models = map(self._previous_model if first else self.model, days)
                inputs[name] = dict(filter(None, models))
                continue
            read = sorted({other for day in days for other in span(day, first, last)})
            inputs[name] = {d: self.fingerprint(source, d) for d in read if self.has(source, d)}
        return inputs

    def fingerprint(self, stage: Stage, day: date) -> str:
        if not stage.reads(self.config):
            return self.given.log_days[day]
        if record := self.given.published.get((stage.name, day)):
            basis = self.basis(stage, day)
            is_same = basis == record.basis
            return record.fingerprint if is_same else fingerprint(record.fingerprint, basis)
        if (stage, day) not in self._fingerprints:
            settings, inputs = self.settings(stage, day), self.inputs(stage, [day])
            self._fingerprints[stage, day] = fingerprint(
                stage.name, stage.version, day, settings, inputs
            )
        return self._fingerprints[stage, day]

    def settings(self, stage: Stage, day: date) -> str:
        """Return the fingerprint of the settings that the stage uses for the day."""
        shared = self._settings(stage, tuple(self.given.dimension_hashes(day).values()))
        contents = self.given.contents.get(stage.name)
        of_day = contents(day) if contents else stage.depends_on_day(self.config, day)
        return fingerprint(shared, of_day) if of_day else shared

    def basis(self, stage: Stage, day: date) -> dict[str, str]:
        """Return the fingerprint in parts, by which a change can be explained.

        Published output keeps its parts. If it has a row for each event, it still follows the
        source stage, for the sake of late clicks and late rows.
        """
        parts = {name: fingerprint(days) for name, days in self.inputs(stage, [day]).items()}
        if record := self.given.published.get((stage.name, day)):
            sources = {
                n: part for n, part in parts.items() if not self.stages[n].reads(self.config)
            }
            return record.basis | (sources if stage.follows_events else {})
        return {"settings": self.settings(stage, day), "version": str(stage.version), **parts}

    def model(self, day: date) -> ModelKey | None:
        """Return the model that is to serve the day."""
        if day in self.given.fixed_models or not (dated := self.training_day(day)):
            return self.given.fixed_models.get(day)
        replacement = self.given.rollbacks.get(self.slot(dated))
        return replacement if replacement and replacement.day <= day else self.own_model(dated)

    def slot(self, training_day: date) -> Slot:
        return Slot(training_day, self.settings(self.trainer, training_day))

    def own_model(self, training_day: date) -> ModelKey:
        """Return the model that training on that day gives, whatever was rolled back."""
        return ModelKey(training_day, self.fingerprint(self.trainer, training_day))

    def forget_training(self, training_day: date) -> None:
        """Go on after that day's training has failed: later ones start from an earlier model."""
        self.training_days.discard(training_day)
        self._fingerprints = {k: v for k, v in self._fingerprints.items() if k[1] <= training_day}

    def _previous_model(self, day: date) -> ModelKey | None:
        """Return the model to start from: the latest before `day` that exists, or that this run
        will have made. Return None if there is none, or if the day's model is to start afresh."""
        earlier = [other for other in {*self.training_days, *self.given.trained} if other < day]
        if not earlier:
            return None
        last = max(earlier)
        replacement = self.given.rollbacks.get(self.slot(last))
        previous = replacement if replacement and replacement.day < day else None
        if self.config.train.may_continue and not self._may_continue(
            previous.day if previous else last, day
        ):
            return None
        if previous:
            return previous
        is_planned = last in self.training_days
        return self.own_model(last) if is_planned else ModelKey(last, self.given.trained[last])

    def _may_continue(self, last: date, day: date) -> bool:
        """Return whether the model of `day` may continue that of the day `last`.

        The window must be large, and no full training due. Also, the last model must not have been
        held back, nor descend from one that was rolled back.
        """
        train, given = self.config.train, self.given
        period_start = day - timedelta((day.toordinal() - 1) % train.full_period)
        return (
            sum(given.log_rows.get(other, 0) for other in train.window(day))
            >= train.continues_from_rows
            and last >= period_start
            and last not in given.held_back
            and not any(period_start <= slot.day < last for slot in given.rollbacks)
        )

    def _need(self, stage: Stage, day: date) -> None:
        if day not in self.needed[stage.name]:
            self.needed[stage.name][day] = self.fingerprint(stage, day)
            if stage.follows_events or (stage.name, day) not in self.given.published:
                self._need_inputs(stage, day)

    def _need_inputs(self, stage: Stage, day: date) -> None:
        for name, days in self.inputs(stage, [day]).items():
            # A model is trained only if it is aimed at: any other is there already.
            for other in () if self.stages[name].trains else days:
                self._need(self.stages[name], other)
