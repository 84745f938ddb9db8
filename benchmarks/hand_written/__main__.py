"""`python -m benchmarks.hand_written CONFIG DAY EPOCHS STAGE...` runs these stages for the day."""

import json
import sys
from datetime import date
from pathlib import Path
from pkgutil import resolve_name

import yaml

from benchmarks.hand_written.job import SIDES, WINDOW, Job, start_spark
from benchmarks.timing import seconds
from pipelines.runtime.days import span

MODULES = dict.fromkeys(["ingest", "stats", "entities", "features"], "tables")
MODULES |= {"train": "training"} | dict.fromkeys(["score", "recommend", "evaluate"], "serving")


def floor(job: Job) -> None:
    """Join the log to its dimensions and write it once, which any pipeline must at least do."""
    rows = job.source("delta_log")
    for side in SIDES:
        rows = rows.join(job.dimension(side).hint("broadcast"), f"{side}_id", "left")
    rows.write.save(str(job.folder / "copy"), "delta", "overwrite")


def run(job: Job, stage: str) -> None:
    """A stage's module is imported only now, so its time counts towards the stage."""
    if stage == "floor":
        floor(job)
    else:
        resolve_name(f"benchmarks.hand_written.{MODULES[stage]}:{stage}")(job)


def main(config: str, day: str, epochs: str, *stages: str) -> None:
    folder, fields = Path(config).parent, yaml.safe_load(Path(config).read_text())["fields"]
    days = span(date.fromisoformat(day), 0 if (folder / "peer").exists() else -WINDOW, 0)
    job = Job(start_spark(), folder, days, fields["categorical"], fields["numeric"], int(epochs))
    for stage in stages:
        took = seconds(run, job, stage)
        said = {"message": f"peer's {stage}: {took:.1f} s", "stage": stage, "seconds": took}
        print(json.dumps(said), file=sys.stderr)


main(*sys.argv[1:])
