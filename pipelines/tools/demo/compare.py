"""The demo, which compares a plain and a debiased model with the simulation's true relevance."""

from dataclasses import replace
from datetime import date
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from rich.table import Table

from pipelines import nightly
from pipelines.config import load_config
from pipelines.io.frames import on_days
from pipelines.io.warehouse import Warehouse
from pipelines.runtime.console import activity, say
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import start_spark
from pipelines.stages.evaluate.metrics import compute
from pipelines.stages.evaluate.stage import read_metrics
from pipelines.tools.demo.simulate import simulate
from pipelines.tools.demo.world import HALF_GOOD

OVERRIDES_BY_MODEL = {
    "plain": [
        "train.method=plain",
        "recommend.k=0",
        "audit.enabled=false",  # on a rerun, the audit would not let it replace a better model
    ],
    "debiased": [],
}
MARKER = ".dib-demo"  # this file marks a folder that the demo may overwrite


def prepare_folder(folder: Path) -> None:
    """Create the demo's folder and mark it. Refuse one with files that no earlier demo wrote."""
    if folder.exists() and any(folder.iterdir()) and not (folder / MARKER).exists():
        raise DibError(f"{folder} holds other files; choose an empty --folder")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()


def run_demo(folder: Path, rows: int, seed: int) -> Table:
    """Simulate a log, run a plain and a debiased model on it, and return a table of results."""
    prepare_folder(folder)
    world = replace(HALF_GOOD, rows=rows, seed=seed, surfaces=2)
    with activity(f"Simulating {rows:,} impressions of 100 fields"):
        path = simulate(start_spark({}, workers=2), world, folder)

    results = {}
    for name, overrides in OVERRIDES_BY_MODEL.items():
        say(f"\nThe {name} model")
        config = load_config(path, overrides)
        run = nightly.run(config, world.last_day, republish=True)
        warehouse = run.warehouse
        scored = with_truth(warehouse.read("predictions"), warehouse, world.last_day)
        metrics = read_metrics(
            warehouse.read("metrics"), world.last_day, run.models.serving()[world.last_day]
        )
        results[name] = top_pick(scored), metrics["uniform", "auc"].value
    scored_by_truth = scored.withColumn("score", F.col("relevance")).where("uniform")
    results["best possible"] = 1.0, next(iter(compute(scored_by_truth).values()))["uniform", "auc"]

    plain, debiased = results["plain"][0], results["debiased"][0]
    table = Table("", *results, title=f"The last day, {world.last_day}, which neither model saw")
    measures = ("Top pick's true relevance", "AUC on the uniform slice")
    for measure, values in zip(measures, zip(*results.values(), strict=True), strict=True):
        table.add_row(measure, *(f"{value:.3f}" for value in values))
    table.caption = (
        f"Debiasing closes {(debiased - plain) / (1 - plain):.0%} of the top pick's gap."
    )
    say(f"\nThe log, its config and the tables are in {folder}")
    return table


def with_truth(predictions: DataFrame, warehouse: Warehouse, day: date) -> DataFrame:
    """Return the day's predictions with each event's `slate_id` and true `relevance`."""
    events = warehouse.read("events").where(on_days([day]))
    truth = events.select("event_id", "slate_id", F.col("relevance").cast("double"))
    return predictions.where(on_days([day])).join(truth, "event_id", "inner")


def top_pick(scored: DataFrame) -> float:
    """Return how truly relevant the highest-scored item of a slate is, on average.

    The scale runs from 0 for a random pick to 1 for the best possible one. `scored` has the columns
    `slate_id`, `score` and `relevance`.
    """
    slates = scored.groupBy("slate_id").agg(
        F.max_by("relevance", "score").alias("pick"),
        F.avg("relevance").alias("random"),
        F.max("relevance").alias("best"),
    )
    pick, random, best = slates.agg(*map(F.avg, ("pick", "random", "best"))).collect()[0]
    return (pick - random) / (best - random)
