"""A trial in a simulated world, which is judged on a day of random slates."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession

from benchmarks.quality.trial import Trial
from benchmarks.worlds import WORLDS
from pipelines.config import load_config
from pipelines.tools.demo.simulate import simulate
from pipelines.tools.demo.world import INFORMATIVE_FIELDS, field_names


def simulated(spark: SparkSession, name: str, rows: int, seed: int, folder: Path) -> Trial:
    """The fields are the user's and the item's telling ones, and one of noise of each kind."""
    world = replace(WORLDS[name], rows=rows, seed=seed, ends_at_random=True)
    kinds = zip(field_names("user"), field_names("item"), strict=True)
    categorical, numeric = (
        user[: INFORMATIVE_FIELDS + 1] + item[: INFORMATIVE_FIELDS + 1] for user, item in kinds
    )
    overrides = [f"fields.categorical={categorical}", f"fields.numeric={numeric}"]
    overrides += ["train.workers=1", "log.id=concat(slate_id, '-', slot)"]
    overrides += ["log.context=[]"] * (world.surfaces == 1)
    overrides += ["log.position=null"] * (name == "no_position")
    config = load_config(simulate(spark, world, folder), overrides)
    log = pd.read_parquet(folder / "log", columns=["slate_id", "slot", "relevance"])
    relevance = log.relevance.set_axis(log.slate_id.astype(str) + "-" + log.slot.astype(str))

    def top_pick(scored: pd.DataFrame) -> float:
        """The true relevance of each slate's highest score, from 0 (random) to 1 (the best)."""
        rows = scored.assign(relevance=scored.event_id.map(relevance))
        slates = rows.groupby(rows.event_id.str.partition("-")[0])
        random, best = slates.relevance.mean().mean(), slates.relevance.max().mean()
        return (rows.relevance[slates.score.idxmax()].mean() - random) / (best - random)

    return Trial(config, world.last_day, top_pick)
