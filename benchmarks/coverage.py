"""How often the off-policy intervals hold the truth, over many simulated worlds.

A stand-in for a model scores each pair by its true appeal plus noise, so nothing is trained.
The truth is the expected click rate for the day's own users, occasions and positions.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from scipy.special import expit, logit

from benchmarks.wide_table import scratch_warehouse
from pipelines.config.schema import Stats
from pipelines.demo.world import FIRST_DAY, World
from pipelines.evaluate.bootstrap import Estimate
from pipelines.evaluate.corrected import on_slates, with_seen
from pipelines.evaluate.off_policy import ESTIMATORS, on_lists
from pipelines.names import REQUEST
from pipelines.stats.positions import SCHEMA, position_stats

LENGTH, NOISE = 20, 0.7
NAMES = {"slot": "position", "click": "label", "is_uniform": "uniform", "time_ms": "event_time"}


def measure(worlds: int, rows: int) -> dict[str, float]:
    """For each estimate: the share of worlds that give one, of those that cover, and its bias."""
    found: dict[str, list] = defaultdict(list)
    with scratch_warehouse() as warehouse:
        for seed in range(worlds):
            for name, guess, truth in trial(warehouse.spark, World(rows=rows, seed=seed)):
                found[name] += [(*guess[:3], truth)] * (guess.value is not None)
    results = {}
    for name, trials in found.items():
        value, low, high, truth = np.array(trials, float).reshape(-1, 4).T
        results[f"{name}_given"] = len(trials) / worlds
        if not np.isnan(low).all():
            results[f"{name}_covered"] = np.mean((low <= truth) & (truth <= high))
        results[f"{name}_bias"] = np.mean(value / truth - 1)
    return results


def simulated(world: World) -> pd.DataFrame:
    days, clicks = [], np.zeros(world.item_count)
    for day in range(world.days):
        blocks = (world.impressions(day, block, clicks) for block in range(world.blocks))
        kept = ["user_id", "item_id", "slate_id", "relevance", *NAMES]
        rows = pa.concat_tables(blocks).select(kept).to_pandas().rename(columns=NAMES)
        rows["event_time"] = pd.to_datetime(rows.event_time, unit="ms")
        rows[REQUEST] = rows.slate_id.astype(str)
        clicks = np.bincount(rows.item_id, rows.label, world.item_count).astype(float)
        days.append(rows.assign(event_date=FIRST_DAY + timedelta(day)))
    return pd.concat(days, ignore_index=True).rename_axis("event_id").reset_index()


def trial(spark: SparkSession, world: World) -> Iterator[tuple[str, Estimate, float]]:
    tastes = np.concatenate([world.users(block).taste for block in range(world.blocks)])
    appeal = world.items().appeal + tastes @ world.items().taste.T
    score = expit(appeal + np.random.default_rng(world.seed).normal(0, NOISE, appeal.shape) - 0.5)
    top = np.argsort(-score)[:, :LENGTH]
    user, item = np.arange(len(top)).repeat(LENGTH), top.ravel()
    lists = pd.DataFrame({"user_id": user.astype(str), "item_id": item, "score": score[user, item]})

    log, settings = simulated(world), Stats()
    events = spark.createDataFrame(log).withColumn("click_time", F.lit(None).cast("timestamp"))
    curve = position_stats(events, [world.last_day], settings)
    stats = spark.createDataFrame(pa.Table.from_pylist(curve, SCHEMA))
    # The simulator's ranker has no closed-form propensity. Random slates have.
    random = simulated(replace(world, uniform_share=1))
    for kind, rows, chance in (("estimated", log, None), ("logged", random, 1 / world.item_count)):
        rows = rows[rows.event_date == world.last_day]
        rows = rows.assign(score=score[rows.user_id, rows.item_id])
        frame = with_seen(spark.createDataFrame(rows.astype({"user_id": str})), stats, settings)
        frame = frame.withColumn("propensity", F.lit(chance).cast("double"))
        occasion = (logit(rows.relevance) - appeal[rows.user_id, rows.item_id]).to_numpy()
        listed = np.take_along_axis(appeal, top, 1)[rows.user_id]
        truth = (expit(occasion[:, None] + listed).mean(1) / rows.position).mean()
        found = on_lists(frame, spark.createDataFrame(lists), "user_id")
        yield from ((f"{kind}_{name}", found[name], truth) for name in ESTIMATORS)
        if chance is None:
            place = rows.groupby("slate_id").score.rank(ascending=False)
            yield "reordered", on_slates(frame, len(rows))["ips"], (rows.relevance / place).mean()
