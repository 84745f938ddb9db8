"""Exports a day's training data once, so that an experiment can train many models on it."""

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
from pipelines.runtime.errors import DibError
from pipelines.stages.entities import stage as entities
from pipelines.stages.evaluate.metrics import compute
from pipelines.stages.evaluate.slices import Metrics
from pipelines.stages.evaluate.stage import judge
from pipelines.stages.features.declared import unread_counters
from pipelines.stages.ingest.events import label_settled_on
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.recommend.audience import Audience
from pipelines.stages.recommend.lists import PoliciesByFolder, top_k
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

MAX_PAIRS = 10**12
MAX_GROUP_BYTES = 2**28  # the most model weights that one scoring task loads at once


class Trained(NamedTuple):
    """A trained model's folder and its validation result."""

    folder: str
    logloss: float  # the best validation log loss of any epoch


@dataclass(frozen=True)
class Workbench:
    """Trains and evaluates many models for one day, reusing the exported training data.

    The settings that its methods take may differ from the config's in how the model is built and
    trained, but not in which rows are used.
    """

    config: Config
    run: Run  # its warehouse is a sandbox
    inputs: Inputs  # all that training and scoring the day read
    workspace: Workspace
    results: Warehouse  # where `trials` and `comparisons` are kept
    exports: dict[frozenset[str], Training] = field(default_factory=dict)  # by counters left out
    models: dict[Train, Trained] = field(default_factory=dict)
    audiences: dict[tuple[date, str], Audience] = field(default_factory=dict)

    @property
    def day(self) -> date:
        return self.inputs.day

    def training(self, settings: Train) -> Training:
        """Return the `Training` for these settings, exporting the data on first use.

        All methods share one export, except that `plain` gets its own if it reads other counters.
        """
        config = self.config.model_copy(update={"train": settings})
        if (key := frozenset(unread_counters(config))) not in self.exports:
            folder = f"{self.workspace.scratch}/export{len(self.exports)}"
            self.exports[key] = prepare(
                config, self.inputs, replace(self.workspace, scratch=folder)
            )
        return replace(self.exports[key], settings=settings)

    def validate(self, settings: Train) -> float:
        """Train a model and return its best validation log loss.

        No row of the day itself is read.
        """
        return self._train(replace(settings, refit=False))

    def trained(self, settings: Train) -> Trained:
        """Return the model that `dib run` would train with these settings, training it only once.

        Its files last as long as the workbench.
        """
        if settings not in self.models:
            draft = self.training(settings).folder
            model = Trained(f"{draft}/{len(self.models)}", self._train(settings))
            for location, file in model_files(draft, model.folder).items():
                storage.copy(file, location)
            self.models[settings] = model
        return self.models[settings]

    def predictions(self, folders: Collection[str]) -> DataFrame:
        """Score the day's rows with the model in each folder, using the folder as its `model_id`.

        The models must share an export.
        """
        features, stats = map(self.inputs.table, ("features", "item_stats"))
        rows = rows_to_score(
            features, stats, self.day, total_rows(self.inputs.records["stats"], [self.day])
        )
        folders_by_id = {folder: folder for folder in folders}
        return materialize(
            score(rows, folders_by_id, self.config.train.device), self.workspace.scratch
        )

    def judge_rows(self, folders: Collection[str]) -> Mapping[str, Metrics]:
        """Return the metrics of each model's scores for the day's rows, by the model's folder."""
        groups = (compute(self.predictions(group)) for group in scoring_groups(folders))
        return {model: metrics for group in groups for model, metrics in group.items()}

    def judge_lists(self, wanted: PoliciesByFolder, day: date) -> Mapping[str, Metrics]:
        """Make top-K lists for `day`, and return their metrics by the name of each policy.

        `wanted` maps each model's folder to its named policies. On a day before the workbench's,
        only the events that training may know of are counted.
        """
        config, scratch = self.config, self.workspace.scratch
        metrics = defaultdict[str, Metrics](dict)
        is_counted = (
            "true" if day == self.day else is_used(config.train) & (label_settled_on() < self.day)
        )
        for group in scoring_groups(wanted):
            if (key := (day, export_folder(group[0]))) not in self.audiences:
                self.audiences[key] = self._audience(day, key[1])
            group_policies = {folder: wanted[folder] for folder in group}
            lists = top_k(self.audiences[key], group_policies, config.recommend.k, scratch)
            metrics |= judge(self.inputs.table("events"), day, lists, config, scratch, is_counted)
        return metrics

    def _audience(self, day: date, folder: str) -> Audience:
        """Compute the day's entity tables, without writing them, and return its audience."""
        inputs, scratch = replace(self.inputs, days={day: ""}), self.workspace.scratch
        tables = entities.build(self.config, inputs, self.workspace).tables
        stored = {name: materialize(rows, scratch) for name, rows in tables.items()}
        inputs = replace(inputs, table=lambda name: stored.get(name) or self.inputs.table(name))
        audience = audience_of(self.config, inputs, self.workspace, folder)
        if (pairs := audience.pairs_to_rank) > MAX_PAIRS:
            raise DibError(
                f"an experiment's exact lists would score {pairs:.1e} pairs, and the limit is "
                f"{MAX_PAIRS:.0e}; set recommend.candidates, or recommend.k: 0"
            )
        return audience

    def _train(self, settings: Train) -> float:
        """Train a model into the export's folder, and return its best validation log loss."""
        history = run_training(self.workspace.spark, self.training(settings), lambda _: None)
        return min(epoch["validation_logloss"] for epoch in history)


def export_folder(model_folder: str) -> str:
    """Return the folder of the export that a model was trained on, which is its parent folder."""
    return model_folder.rpartition("/")[0]


def scoring_groups(folders: Collection[str]) -> list[list[str]]:
    """Split model folders into groups that can each be scored in one pass.

    The models of a group share an encoder, and are few enough for a task to hold at once.
    """
    stored = (map(storage.filesystem, weights_files(folder)) for folder in folders)
    sizes = (sum(fs.size(path) for fs, path in files) for files in stored)
    group_size = max(MAX_GROUP_BYTES // max(sizes), 1)
    by_export = (list(group) for _, group in groupby(sorted(folders), export_folder))
    return [
        group_folders[start : start + group_size]
        for group_folders in by_export
        for start in range(0, len(group_folders), group_size)
    ]


@contextmanager
def workbench(config: Config, day: date) -> Iterator[Workbench]:
    """Build the features that `day` needs, export the training data, and yield a workbench.

    Its models are trained for the day itself and from scratch, whatever the config's training
    calendar and warm start say. Its temporary files are removed when the block ends.
    """
    afresh = replace(config.train, every_days=1, full_every_days=1, warm_start=False)
    config = config.model_copy(update={"train": afresh})
    stages = nightly.leading_to("features", config) + [outcomes.STAGE] * outcomes.applies(config)
    run = nightly.planned(load_state(config, stages, day, trains=True), stages, [day])
    nightly.require_rows(run.plan, day, [run.plan.trainer, *stages])
    results, needed = run.warehouse, run.plan.needed
    with built_in_sandbox(run, stages) as run, scratch_folder(run.warehouse) as scratch:
        inputs = run.inputs(needed["train"], {stage.name: needed[stage.name] for stage in stages})
        bench = Workbench(run.plan.config, run, inputs, Workspace(results.spark, scratch), results)
        with activity("Encoding"):
            bench.training(config.train)
        yield bench
