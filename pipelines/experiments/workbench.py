"""One export, on which many models are trained."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date

from pipelines import nightly, storage
from pipelines.config import Config
from pipelines.config.schema import Train
from pipelines.console import activity
from pipelines.evaluate.metrics import Metrics, compute
from pipelines.score.job import score
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.job import run_training, scratch_folder
from pipelines.train.launcher import check_slots
from pipelines.train.preparation import prepare
from pipelines.train.rank import Training
from pipelines.train.store import publish


@dataclass(frozen=True)
class Workbench:
    """The settings given to it must not differ from the config's in how the data is encoded."""

    job: Job
    day: date
    training: Training

    def validate(self, settings: Train) -> float:
        """The best validation log loss. No row of the day itself is read."""
        history = self._train(replace(settings, refit=False))
        return min(epoch["validation_logloss"] for epoch in history)

    def test(self, settings: Train) -> Metrics:
        """The metrics that `dib run` would give on the day."""
        self._train(settings)
        # Executors cache a model by its folder, so each needs its own.
        folder = f"{self.training.folder}/{uuid.uuid4().hex}"
        publish(self.training.folder, folder)
        rows = self.job.warehouse.read("features").where(on_days([self.day]))
        predictions = score(rows, folder).localCheckpoint()
        storage.remove(folder)
        return compute(predictions)

    def _train(self, settings: Train) -> list[dict]:
        return run_training(self.job, replace(self.training, settings=settings), lambda _: None)


@contextmanager
def workbench(config: Config, day: date) -> Iterator[Workbench]:
    run = nightly.run(config, day, "features")
    check_slots(run.warehouse.spark, config.train.workers)
    stage = run.plan.stages["train"]
    nightly.require_rows(run.plan, day, [stage])
    with scratch_folder(run.warehouse) as scratch:
        with activity("Encoding") as report:
            job = run.job(stage, run.plan.needed["train"], report)
            training = prepare(job, day, scratch)
        yield Workbench(job, day, training)
