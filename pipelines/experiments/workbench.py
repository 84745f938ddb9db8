"""One export, on which many models are trained."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import groupby
from typing import NamedTuple

from pyspark.sql import DataFrame

from pipelines import nightly, storage
from pipelines.config import Config
from pipelines.config.schema import Train
from pipelines.console import activity
from pipelines.evaluate.job import judge
from pipelines.evaluate.metrics import compute
from pipelines.evaluate.slices import Metrics
from pipelines.experiments.sandbox import built_in_sandbox
from pipelines.features.declared import unread_counters
from pipelines.ingest.events import known_on
from pipelines.recommend.audience import Audience, audience
from pipelines.recommend.lists import Wanted, top_k
from pipelines.score.scoring import rows_to_score, score
from pipelines.scratch import staged
from pipelines.stage import Job
from pipelines.survey import surveying
from pipelines.tables import Warehouse
from pipelines.train.job import run_training
from pipelines.train.launcher import check_slots
from pipelines.train.preparation import prepare
from pipelines.train.rank import Training
from pipelines.train.split import is_used
from pipelines.train.store import load_encoder, publish, weights_files

MAX_HELD_BYTES = 2**28


class Trained(NamedTuple):
    folder: str
    logloss: float  # the best on validation


@dataclass(frozen=True)
class Workbench:
    """The settings given to it may differ from the config's in the model, but not in the rows."""

    job: Job  # its warehouse is a sandbox
    day: date
    results: Warehouse  # where `trials` and `comparisons` are kept
    exports: dict[frozenset[str], Training] = field(default_factory=dict)  # by unread counters
    models: dict[Train, Trained] = field(default_factory=dict)
    audiences: dict[tuple[date, str], Audience] = field(default_factory=dict)

    def training(self, settings: Train) -> Training:
        """All methods share an export, but for `plain` where it reads other counters."""
        config = self.job.config.model_copy(update={"train": settings})
        if (key := frozenset(unread_counters(config))) not in self.exports:
            folder = f"{self.job.scratch}/export{len(self.exports)}"
            self.exports[key] = prepare(replace(self.job, config=config, scratch=folder), self.day)
        return replace(self.exports[key], settings=settings)

    def validate(self, settings: Train) -> float:
        """The best validation log loss. No row of the day itself is read."""
        return self._train(replace(settings, refit=False))

    def trained(self, settings: Train) -> Trained:
        """The model that `dib run` would train. Its files last as long as the workbench."""
        if settings not in self.models:
            draft = self.training(settings).folder
            model = Trained(f"{draft}/{len(self.models)}", self._train(settings))
            publish(draft, model.folder)
            self.models[settings] = model
        return self.models[settings]

    def predictions(self, folders: Collection[str]) -> DataFrame:
        """The day's, with each folder as its `model_id`. The models must share an export."""
        rows = rows_to_score(self.job, self.day)
        named = {folder: folder for folder in folders}
        return score(rows, named, self.job.config.train.device).localCheckpoint()

    def judge_rows(self, folders: Collection[str]) -> Mapping[str, Metrics]:
        groups = (compute(self.predictions(group)) for group in held_together(folders))
        return {model: metrics for group in groups for model, metrics in group.items()}

    def judge_lists(self, wanted: Wanted, day: date) -> Mapping[str, Metrics]:
        """A day before the workbench's is judged only by what training may know of it."""
        config, judged = self.job.config, defaultdict[str, Metrics](dict)
        counts = "true" if day == self.day else is_used(config.train) & (known_on() < self.day)
        for group in held_together(wanted):
            if (key := (day, export_of(group[0]))) not in self.audiences:
                self.audiences[key] = audience(self.job, day, load_encoder(key[1]))
            some = {folder: wanted[folder] for folder in group}
            # Through files, or Spark would broadcast the lists, taking them for their users.
            lists = top_k(self.audiences[key], some, config.recommend.length)
            judged |= judge(self.job, day, staged(lists, self.job.scratch), counts)
        return judged

    def _train(self, settings: Train) -> float:
        history = run_training(self.job, self.training(settings), lambda _: None)
        return min(epoch["validation_logloss"] for epoch in history)


def export_of(model_folder: str) -> str:
    return model_folder.rpartition("/")[0]


def held_together(folders: Collection[str]) -> list[list[str]]:
    """Groups of models that share an encoder, and that a task can hold at once."""
    stored = (map(storage.filesystem, weights_files(folder)) for folder in folders)
    sizes = (sum(fs.size(path) for fs, path in files) for files in stored)
    count = max(MAX_HELD_BYTES // max(sizes), 1)
    alike = (list(group) for _, group in groupby(sorted(folders), export_of))
    return [own[start : start + count] for own in alike for start in range(0, len(own), count)]


@contextmanager
def workbench(config: Config, day: date) -> Iterator[Workbench]:
    """Its models are trained for the day itself, from scratch."""
    afresh = replace(config.train, every_days=1, warm_start=False)
    config = config.model_copy(update={"train": afresh})
    stages = nightly.leading_to("features", config)
    with surveying(config, stages, day, is_dry=True) as survey:
        planned = nightly.planned(survey, config, stages, [day])
        stage = planned.plan.stages["train"]
        nightly.require_rows(planned.plan, day, stages)
        nightly.require_rows(planned.plan, day, [stage])
    check_slots(survey.warehouse.spark, config.train.workers)
    with (
        built_in_sandbox(planned, stages) as run,
        run.job(stage, run.plan.needed["train"], lambda detail, share: None) as own,
    ):
        bench = Workbench(replace(own, inputs=run.plan.needed), day, survey.warehouse)
        with activity("Encoding"):
            bench.training(config.train)
        yield bench
