"""How often the interval of a lift holds the truth, in each kind of world of the quality benchmark.

The default model is trained in every world, on the user and the item. The truth is the lift in
expected clicks for the last day's own users, occasions and slates.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from scipy.special import expit, logit

from benchmarks.in_memory import SURFACE_NUMBERS, score_matrix
from benchmarks.worlds import WORLDS
from pipelines.io.names import CONTEXT, REQUEST, SHUFFLED
from pipelines.runtime.console import say
from pipelines.runtime.session import start_spark
from pipelines.stages.evaluate.bootstrap import Estimate
from pipelines.stages.evaluate.corrected import with_seen
from pipelines.stages.evaluate.off_policy import estimate_list_lift
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.stages.stats.positions import SCHEMA, position_stats
from pipelines.stages.stats.settings import Stats
from pipelines.tools.demo.world import FIRST_DAY, SLATE, World

LIST_LENGTH, SHUFFLED_SHARE = 20, 0.05


def measure(worlds: int, rows: int) -> dict[str, float]:
    """For each kind of world and lift: how many worlds give one, and how those fare."""
    spark, trials = start_spark({"sql.shuffle.partitions": "1"}, workers=1), []
    for seed in range(worlds):
        for kind, world in WORLDS.items():
            world = replace(world, rows=rows, seed=seed, shuffled_share=SHUFFLED_SHARE * (seed % 2))
            for name, lift, truth in trial(spark, world, has_positions=kind != "no_position"):
                say(f"{kind}, seed {seed}, {name}: {lift.spelled('+.1%')}; truly {truth:+.1%}")
                trials.append({"name": f"{kind}_{name}", "truth": truth, **lift._asdict()})
    found: dict[str, float] = {}
    for name, own in pd.DataFrame(trials).groupby("name"):
        given = own.dropna(subset=["value", "low"])
        found |= {f"{name}_worlds": len(own), f"{name}_given": len(given)}
        if len(given):
            is_sure = (given.low > 0) | (given.high < 0)
            found |= {
                f"{name}_covered": given.truth.between(given.low, given.high).sum(),
                f"{name}_verdicts": is_sure.sum(),
                f"{name}_wrong_signed": (is_sure & (given.value * given.truth < 0)).sum(),
                f"{name}_truth": given.truth.mean(),
                f"{name}_error": (given.value - given.truth).mean(),
                f"{name}_half_width": (given.high - given.low).mean() / 2,
            }
    return {name: float(value) for name, value in found.items()}


def trial(
    spark: SparkSession, world: World, has_positions: bool
) -> Iterator[tuple[str, Estimate, float]]:
    """Each lift's name, estimate and truth.

    Lists are judged in the worlds that shuffle nothing, from a second copy of the last day in which
    all items are random. Without random items they get no estimate."""
    log, settings = world.whole_log(), Stats()
    log["is_shuffled"] = log.get("is_shuffled", False)
    scores = score_matrix(world, log, has_positions)
    is_last = log.day == world.days - 1
    ranked = log[is_last & ~log.is_uniform & ~log.is_shuffled]
    window = events(spark, log[~is_last], scores, has_positions)
    curves = pa.Table.from_pylist(position_stats(window, [world.last_day], settings), SCHEMA)
    day = events(spark, log[is_last], scores, has_positions)
    slates = Slates(slate_sample(day, is_last.sum()), curves.to_pandas(), settings)
    relevance = ranked.relevance.to_numpy().reshape(-1, SLATE)
    logged = click_rate(world, ranked, relevance)

    if has_positions:
        order = np.argsort(-scores[ranked.user_id, ranked.item_id].reshape(-1, SLATE))
        truth = click_rate(world, ranked, np.take_along_axis(relevance, order, 1)) / logged - 1
        name = "reordered_with_shuffles" if world.shuffled_share else "reordered"
        yield name, slates.estimates()["lift"], truth
    if not world.shuffled_share:
        random = replace(world, ends_at_random=True).whole_log()[is_last]
        both = pd.concat([ranked, random.assign(slate_id=-random.slate_id)])
        rows = events(spark, both, scores, has_positions)
        rows = with_seen(rows, spark.createDataFrame(curves), settings)
        top = np.argsort(-scores)[:, :LIST_LENGTH]
        user, item = np.arange(len(top)).repeat(LIST_LENGTH), top.ravel()
        lists = {"user_id": user.astype(str), "item_id": item, "score": scores[user, item]}
        with tempfile.TemporaryDirectory() as scratch:
            listed = spark.createDataFrame(pa.table(lists))
            found = estimate_list_lift(rows, listed, "user_id", scratch, slates.crowding())
        truth = click_rate(world, random, listed_relevance(world, random, top)) / logged - 1
        yield "lists", found["lift"], truth


def events(
    spark: SparkSession, log: pd.DataFrame, scores: NDArray, has_positions: bool
) -> DataFrame:
    """The log's rows as `predictions` would hold them."""
    columns = {
        "event_date": [FIRST_DAY + timedelta(day) for day in log.day],
        "event_id": np.arange(len(log)).astype(str),
        "event_time": pa.array(log.time_ms, pa.timestamp("ms", "UTC")),
        "user_id": log.user_id.astype(str),
        "item_id": log.item_id,
        "position": log.slot,
        "label": log.click,
        "uniform": log.is_uniform,
        "score": scores[log.user_id, log.item_id],
        SHUFFLED: log.get("is_shuffled", log.slot < 0).eq(True),
        REQUEST: log.slate_id.astype(str),
        CONTEXT: log.surface,
    }
    missing = {"click_time": "timestamp", "propensity": "double"}
    missing |= {} if has_positions else {"position": "int"}
    rows = spark.createDataFrame(pa.table(columns)).coalesce(1)
    return rows.withColumns({name: F.lit(None).cast(kind) for name, kind in missing.items()})


def click_rate(world: World, rows: pd.DataFrame, relevance: NDArray) -> float:
    """The expected click rate if the slates of `rows` held items of that [slates, places]."""
    surfaces = rows.surface.map(SURFACE_NUMBERS).to_numpy()[::SLATE]
    return float(world.expected_clicks(relevance, surfaces).mean())


def listed_relevance(world: World, rows: pd.DataFrame, top: NDArray) -> NDArray:
    """[slates, places]: the mean relevance of each row's user's `top` items on that occasion."""
    tastes = np.concatenate([world.users(block).taste for block in range(world.blocks)])
    appeal = world.items().appeal + tastes @ world.items().taste.T
    occasion = logit(rows.relevance.to_numpy()) - appeal[rows.user_id, rows.item_id]
    listed = np.take_along_axis(appeal, top, 1)[rows.user_id]
    return expit(occasion[:, None] + listed).mean(1).reshape(-1, SLATE)
