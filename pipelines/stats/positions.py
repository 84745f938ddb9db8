"""Examination by position: how much attention each gets, relative to the first.

Click rate by position overstates the fall, because rankers put good items first. So positions are
compared only within strata whose rows are equally relevant, by the Mantel-Haenszel method. If a
stratum has n_p rows and c_p clicks at position p, and n rows in all, then

    flow[p, q] = Σ over strata of c_p n_q / n

has the expectation examination[p] · S[p, q] with S symmetric, however small the strata are.
Comparing an item with itself still mixes users where the ranker is personal. One user's repeated
sights of one item do not, and nor do uniform rows, so those correct the estimate by item.
"""

from collections.abc import Collection, Mapping
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from pipelines.config.schema import Stats
from pipelines.stats.windows import looking_back

Array = NDArray[np.float64]

SCHEMA = pa.schema(
    {
        "event_date": pa.date32(),
        "position": pa.int32(),
        "impressions": pa.int64(),
        "clicks": pa.int64(),
        "examination": pa.float64(),
        "examination_ranked": pa.float64(),
        "examination_error": pa.float64(),
    }
)
COUNTED = ("event_date", "position", "label", "click_time")
TREND_SPREAD = 0.3


def capped(settings: Stats) -> Column:
    """Positions beyond the limit share the last estimate."""
    position = F.col("position")
    return F.when(position > settings.max_position, settings.max_position).otherwise(position)


def at_position(values: Mapping[int, float], otherwise: float, settings: Stats) -> Column:
    """The value for each row's position, if it has one."""
    pairs = ({-1: otherwise} | dict(values)).items()  # an empty map would have no type
    by_position = F.create_map(*(F.lit(part) for pair in pairs for part in pair))
    return F.coalesce(by_position[capped(settings)], F.lit(otherwise))


def position_stats(events: DataFrame, days: Collection[date], settings: Stats) -> list[dict]:
    """Only a matrix of positions by positions for each day comes to the driver."""
    rows = events.where(F.col("position").isNotNull()).withColumn("position", capped(settings))
    ranked = rows.where(~F.col("uniform"))
    pair = Window.partitionBy("user_id", "item_id")
    has_moved = F.min("position").over(pair) < F.max("position").over(pair)
    known = ranked.where(F.col("user_id").isNotNull())
    moved = known.withColumn("moved", has_moved).where("moved")

    def strata(kind: str, rows: DataFrame, *key: str) -> DataFrame:
        stratum = F.xxhash64(F.lit(kind), *key).alias("stratum")
        return rows.select(F.lit(kind).alias("kind"), stratum, *COUNTED)

    stratified = (
        strata("pooled", rows, "uniform")
        .union(strata("ranked", ranked))
        .union(strata("item", ranked, "item_id"))
        .union(strata("pair", moved, "user_id", "item_id"))
        .union(strata("uniform", rows.where("uniform"), "event_date"))
    )
    found = flows(stratified, days, settings.window_days).toArrow().to_pandas()
    return [row for day, of_day in found.groupby("event_date") for row in estimate(day, of_day)]


def flows(stratified: DataFrame, days: Collection[date], window: int) -> DataFrame:
    cell = ["event_date", "kind", "stratum", "position"]
    daily = looking_back(stratified, cell[1:], days, window)
    cells = daily.groupBy(*cell).agg(F.sum("shown").alias("n"), F.sum("clicked").alias("c"))
    strata = cells.groupBy(*cell[:3]).agg(
        F.collect_list(F.struct("position", "n", "c")).alias("cells"), F.sum("n").alias("size")
    )
    pairs = strata.withColumn("p", F.explode("cells")).withColumn("q", F.explode("cells"))
    # Decimals add up the same in any order.
    flow = (F.col("p.c") / F.col("size") * F.col("q.n")).cast("decimal(28,9)")
    return pairs.groupBy(
        "event_date", "kind", F.col("p.position").alias("p"), F.col("q.position").alias("q")
    ).agg(
        F.sum(flow).cast("double").alias("flow"), F.sum("p.n").alias("n"), F.sum("p.c").alias("c")
    )


def estimate(day: date, found: pd.DataFrame) -> list[dict]:
    diagonal = found[found.p == found.q]
    totals = diagonal[diagonal.kind == "pooled"].set_index("p").sort_index()
    positions = totals.index

    def matrix(kind: str) -> Array:
        flow = found[found.kind == kind].pivot(index="p", columns="q", values="flow")
        flow = flow.reindex(index=positions, columns=positions).fillna(0).to_numpy(float)
        return flow * (1 - np.eye(len(positions)))

    # Each estimate is the prior of the next, whose strata are cleaner and scarcer.
    free, trend = covariances(len(positions))
    by_rate, _ = refine(np.ones(len(positions)), matrix("ranked"), 16 * free + 100 * trend)
    by_item, sampling = refine(by_rate, matrix("item"), free / 4 + 10 * trend)
    ranked, _ = refine(by_item, matrix("pair"), free / 1000 + trend, may_be_right=True)
    best, confounding = refine(
        by_item, matrix("pair") + matrix("uniform"), free / 1000 + trend, may_be_right=True
    )
    columns = (
        [day] * len(positions),
        positions,
        totals.n,
        totals.c,
        best.tolist(),
        ranked.tolist(),
        np.sqrt(sampling + confounding).tolist(),
    )
    return [dict(zip(SCHEMA.names, row, strict=True)) for row in zip(*columns, strict=True)]


def covariances(count: int) -> tuple[Array, Array]:
    """Of errors in log examination: independent ones, and ones that grow down the page.

    A ranker's distortion is of the second kind, so little clean evidence is needed to remove it.
    """
    steep_at_top = np.log1p(np.arange(count)) / np.log(max(count, 2))
    shapes = np.stack([np.linspace(0, 1, count), steep_at_top, 1 - steep_at_top[::-1]], 1)
    return np.eye(count), TREND_SPREAD**2 * shapes @ shapes.T


def refine(
    prior: Array, flow: Array, covariance: Array, may_be_right: bool = False
) -> tuple[Array, Array]:
    """The most probable examination, with the first position's at 1, by Newton's method, and the
    posterior variance of its log.

    `flow[p, q]` counts p's wins over q in a Bradley-Terry model, doubled since a stratum of two
    rows gives its click half a flow. The log of the result is normal around the log of `prior`.
    If that `may_be_right` already, the change is scaled by the posterior chance that it is not.
    """
    wins, games = 2 * flow, 2 * (flow + flow.T)
    gap = np.zeros(len(prior))
    for _ in range(100):
        estimate = prior * np.exp(gap)
        chance = estimate[:, None] / np.add.outer(estimate, estimate)
        information = games * chance * chance.T
        hessian = np.diag(information.sum(1)) - information
        pull = hessian @ gap + (wins - games * chance).sum(1)
        change = covariance @ np.linalg.solve(np.eye(len(prior)) + hessian @ covariance, pull) - gap
        gap += change / max(np.abs(change).max(), 1)
        if np.abs(change).max() < 1e-9:
            break
    narrowing, is_wrong = np.eye(len(prior)) + hessian @ covariance, 1.0
    if may_be_right:
        log_bayes_factor = (pull @ gap - np.linalg.slogdet(narrowing)[1]) / 2
        is_wrong = (1 + np.tanh(log_bayes_factor / 2)) / 2
    posterior, taken = covariance @ np.linalg.inv(narrowing), gap * is_wrong
    spread = (posterior.diagonal() - 2 * posterior[0] + posterior[0, 0]).clip(0)
    variance = is_wrong * (spread + (1 - is_wrong) * (gap - gap[0]) ** 2)
    return prior * np.exp(taken - taken[0]), variance
