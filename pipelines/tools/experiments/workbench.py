"""One export, on which many models are trained."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import groupby
from typing import NamedTuple

from pyspark.sql import DataFrame

from pipelines import nightly
from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.run import Run
from pipelines.engine.stage import Inputs, Workspace
from pipelines.io.frames import materialize
from pipelines.io.scratch import scratch_folder
from pipelines.io.warehouse import Warehouse
from pipelines.runtime import storage
from pipelines.runtime.console import activity
from pipelines.stages.entities import stage as entities
from pipelines.stages.evaluate.metrics import compute
from pipelines.stages.evaluate.slices import Metrics
from pipelines.stages.evaluate.stage import judge
from pipelines.stages.features.declared import unread_counters
from pipelines.stages.ingest.events import known_on
from pipelines.stages.recommend.audience import Audience
from pipelines.stages.recommend.lists import Wanted, top_k
from pipelines.stages.recommend.stage import audience_of
from pipelines.stages.score.scoring import rows_to_score, score
from pipelines.stages.train.preparation import prepare
from pipelines.stages.train.rank import Training
from pipelines.stages.train.settings import Train
from pipelines.stages.train.split import is_used
from pipelines.stages.train.stage import run_training
from pipelines.stages.train.store import model_files, weights_files
from pipelines.state import load_state
from pipelines.tools.experiments.sandbox import built_in_sandbox

MAX_HELD_BYTES = 2**28


class Trained(NamedTuple):
    folder: str
    logloss: float  # the best on validation


@dataclass(frozen=True)
class Workbench:
    """The settings given to it may differ from the config's in the model, but not in the rows."""

    config: Config
    run: Run  # its warehouse is a sandbox
    inputs: Inputs  # all that training and scoring the day read
    workspace: Workspace
    results: Warehouse  # where `trials` and `comparisons` are kept
    exports: dict[frozenset[str], Training] = field(default_factory=dict)  # by unread counters
    models: dict[Train, Trained] = field(default_factory=dict)
    audiences: dict[tuple[date, str], Audience] = field(default_factory=dict)

    @property
    def day(self) -> date:
        return self.inputs.day

    def training(self, settings: Train) -> Training:
        """All methods share an export, but for `plain` where it reads other counters."""
        config = self.config.model_copy(update={"train": settings})
        if (key := frozenset(unread_counters(config))) not in self.exports:
            folder = f"{self.workspace.scratch}/export{len(self.exports)}"
            self.exports[key] = prepare(
                config, self.inputs, replace(self.workspace, scratch=folder)
            )
        return replace(self.exports[key], settings=settings)

    def validate(self, settings: Train) -> float:
        """The best validation log loss. No row of the day itself is read."""
        return self._train(replace(settings, refit=False))

    def trained(self, settings: Train) -> Trained:
        """The model that `dib run` would train. Its files last as long as the workbench."""
        if settings not in self.models:
            draft = self.training(settings).folder
            model = Trained(f"{draft}/{len(self.models)}", self._train(settings))
            for location, file in model_files(draft, model.folder).items():
                storage.copy(file, location)
            self.models[settings] = model
        return self.models[settings]

    def predictions(self, folders: Collection[str]) -> DataFrame:
        """The day's, with each folder as its `model_id`. The models must share an export."""
        features, stats = map(self.inputs.table, ("features", "item_stats"))
        rows = rows_to_score(
            features, stats, self.day, total_rows(self.inputs.records["stats"], [self.day])
        )
        named = {folder: folder for folder in folders}
        return materialize(score(rows, named, self.config.train.device), self.workspace.scratch)

    def judge_rows(self, folders: Collection[str]) -> Mapping[str, Metrics]:
        groups = (compute(self.predictions(group)) for group in held_together(folders))
        return {model: metrics for group in groups for model, metrics in group.items()}

    def judge_lists(self, wanted: Wanted, day: date) -> Mapping[str, Metrics]:
        """A day before the workbench's is judged only by what training may know of it."""
        config, judged = self.config, defaultdict[str, Metrics](dict)
        counts = "true" if day == self.day else is_used(config.train) & (known_on() < self.day)
        for group in held_together(wanted):
            if (key := (day, export_of(group[0]))) not in self.audiences:
                self.audiences[key] = self._audience(day, key[1])
            some = {folder: wanted[folder] for folder in group}
            # Through files, or Spark would broadcast the lists, taking them for their users.
            lists = top_k(self.audiences[key], some, config.recommend.k)
            judged |= judge(
                self.inputs.table("events"),
                day,
                materialize(lists, self.workspace.scratch),
                config,
                counts,
            )
        return judged

    def _audience(self, day: date, folder: str) -> Audience:
        """Compute the day's entity tables, without writing them, and return its audience."""
        inputs, scratch = replace(self.inputs, days={day: ""}), self.workspace.scratch
        tables = entities.build(self.config, inputs, self.workspace).tables
        stored = {name: materialize(rows, scratch) for name, rows in tables.items()}
        inputs = replace(inputs, table=lambda name: stored.get(name) or self.inputs.table(name))
        return audience_of(self.config, inputs, self.workspace, folder)

    def _train(self, settings: Train) -> float:
        history = run_training(self.workspace.spark, self.training(settings), lambda _: None)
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
    run = nightly.planned(load_state(config, stages, day, trains=True), stages, [day])
    nightly.require_rows(run.plan, day, [run.plan.trainer, *stages])
    results, needed = run.warehouse, run.plan.needed
    with built_in_sandbox(run, stages) as run, scratch_folder(run.warehouse) as scratch:
        inputs = run.inputs(needed["train"], {stage.name: needed[stage.name] for stage in stages})
        bench = Workbench(run.plan.config, run, inputs, Workspace(results.spark, scratch), results)
        with activity("Encoding"):
            bench.training(config.train)
        yield bench
