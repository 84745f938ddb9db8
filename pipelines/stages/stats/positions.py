"""Estimate examination: how much attention each position gets, relative to the first.

Click rate by position overstates the fall, because rankers put good items first. So positions are
compared only within strata whose rows are equally relevant, by the Mantel-Haenszel method. If a
stratum has n_p rows and c_p clicks at position p, and n rows in all, then

    flow[p, q] = Σ over strata of c_p n_q / n

has the expectation examination[p] · S[p, q] with S symmetric, however small the strata are.
Comparing an item with itself still mixes users where the ranker is personal. One user's repeated
sights of one item do not, and nor do uniform or shuffled rows, so those correct the estimate by
item. A stratum lies within one context.
"""

from collections.abc import Collection, Iterator
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, SHUFFLED, optional
from pipelines.stages.stats.attention import EVIDENCE, examination_range
from pipelines.stages.stats.bradley_terry import Array, covariances, refine, slope_covariance
from pipelines.stages.stats.curves import capped
from pipelines.stages.stats.flows import Strata, flows
from pipelines.stages.stats.settings import Stats

SCHEMA = pa.schema(
    {
        "event_date": pa.date32(),
        "position": pa.int32(),
        "impressions": pa.int64(),
        "clicks": pa.int64(),
        "examination": pa.float64(),
        "examination_ranked": pa.float64(),
        "context": pa.string(),
        **dict.fromkeys([*EVIDENCE, "examination_low", "examination_high"], pa.float64()),
    }
)
FEW_CLICKS = 10
MAX_CONTEXTS = 64  # this many contexts have curves of their own, and the rest share the pooled one


def position_stats(
    events: DataFrame, days: Collection[date], settings: Stats, row_count: int = 0
) -> list[dict]:
    """Return the rows of the table `position_stats` for `days`, each from the days before it.

    Only the flows come to the driver: matrices of positions by positions, for each day and context.
    `row_count` is about the number of events, and sets the number of tasks.
    """
    rows = events.where(F.col("position").isNotNull()).withColumns(
        {
            "position": capped(settings),
            "context": optional(events, CONTEXT),
            "is_random": F.col("uniform") | optional(events, SHUFFLED).eqNullSafe(True),
        }
    )
    ranked = rows.where("NOT is_random")
    strata = {
        "pooled": Strata(rows, ["uniform"]),
        "ranked": Strata(ranked, []),
        "item": Strata(ranked, ["item_id"]),
        "pair": Strata(ranked.dropna(subset=["user_id"]), ["user_id", "item_id"], are_tiny=True),
        "random": Strata(rows.where("is_random"), ["event_date", "uniform"]),
    }
    all_flows = flows(strata, sorted(days), settings.window_days, row_count)
    if CONTEXT in events.columns:
        all_flows = with_rare_contexts_merged(all_flows)
    by_day = all_flows.toArrow().to_pandas().groupby("event_date")
    return [row for day, day_flows in by_day for row in estimates(day, day_flows)]


def with_rare_contexts_merged(flows: DataFrame) -> DataFrame:
    """Keep each day's `MAX_CONTEXTS` most shown contexts, and add up the rest as the null one."""
    shown = F.when((F.col("kind") == "pooled") & (F.col("p") == F.col("q")), F.col("n"))
    sized = flows.withColumn("size", F.sum(shown).over(Window.partitionBy("event_date", "context")))
    rank = F.dense_rank().over(Window.partitionBy("event_date").orderBy(F.desc("size"), "context"))
    merged = sized.withColumn("context", F.when(rank <= MAX_CONTEXTS, F.col("context")))
    sums = (F.sum(name).alias(name) for name in ("flow", "n", "c"))
    return merged.groupBy("event_date", "kind", "context", "p", "q").agg(*sums)


def estimates(day: date, day_flows: pd.DataFrame) -> Iterator[dict]:
    """Yield one day's rows of `position_stats`, from that day's flows.

    The curve of all contexts comes first. Each context's own curve follows, with that as its prior.
    """
    pooled_curve, by_item = estimate(day_flows, None)
    curves = {None: pooled_curve} | {
        context: estimate(context_flows, by_item)[0]
        for context, context_flows in day_flows.groupby("context")
    }
    for context, curve in curves.items():
        for row in curve.reset_index().to_dict("records"):
            yield {"event_date": day, "context": context, **row}


def estimate(day_flows: pd.DataFrame, pooled: pd.Series | None) -> tuple[pd.DataFrame, pd.Series]:
    """Fit examination to the flows of one day, for one context or for all together.

    Return the columns of `position_stats` by position, and the curve that comparing each item with
    itself gives. For one context, `pooled` is that second result for all contexts. Otherwise it is
    None.
    """
    diagonal = day_flows[day_flows.p == day_flows.q]
    positions = pd.Index(np.unique(diagonal.p), name="position")

    def totals(kind: str) -> pd.DataFrame:
        """Return the impressions `n` and clicks `c` by position, in one kind of stratum."""
        sums = diagonal[diagonal.kind == kind].groupby("p")[["n", "c"]].sum()
        return sums.reindex(positions, fill_value=0)

    def matrix(kind: str) -> Array:
        """Return `flow[p, q]` for one kind of stratum, with zeros on the diagonal."""
        flow = (
            day_flows[day_flows.kind == kind].groupby(["p", "q"]).flow.sum().astype(float).unstack()
        )
        flow = flow.reindex(index=positions, columns=positions).fillna(0).to_numpy(float)
        return flow * (1 - np.eye(len(positions)))

    def as_click_rates(curve: Array, kind: str) -> Array:
        """Scale a curve so that it gives the clicks that the rows of that kind had. With few
        such rows, the scale stays near that of all rows."""
        kind_totals, all_totals = totals(kind), totals("pooled")
        overall_scale = (all_totals.c.sum() + 0.5) / (all_totals.n @ curve + 1)
        return (
            curve
            * (kind_totals.c.sum() + FEW_CLICKS)
            / (kind_totals.n @ curve + FEW_CLICKS / overall_scale)
        )

    # Each estimate is the prior of the next, whose strata are cleaner and scarcer.
    independent, trend = covariances(len(positions))
    flat, loose = np.ones(len(positions)), 16 * independent + 100 * trend
    by_rate, _ = refine(flat, matrix("ranked"), loose)
    if pooled is None:
        by_item, _ = refine(by_rate, matrix("item"), independent / 4 + 10 * trend)
    else:
        by_item, _ = refine(
            pooled[positions].to_numpy(), matrix("item"), independent / 50 + 10 * trend
        )
    slight = independent / 1000 + trend
    ranked, _ = refine(by_item, matrix("pair"), slight, may_be_right=True)
    best, _ = refine(by_item, matrix("pair") + matrix("random"), slight, may_be_right=True)

    # Verdicts need what repeats and random rows each say alone, so these priors allow any slope.
    any_slope = independent / 1000 + trend / 4 + slope_covariance(len(positions))
    repeat, repeat_variance = refine(by_rate, matrix("pair"), any_slope)
    of_all_rows, _ = refine(flat, matrix("pooled"), loose)
    random, random_variance = refine(of_all_rows, matrix("random"), any_slope)
    table = pd.DataFrame(
        {
            "impressions": totals("pooled").n,
            "clicks": totals("pooled").c,
            "examination": best,
            "examination_ranked": ranked,
            "ranked_rate": as_click_rates(by_rate, "ranked"),
            "repeat_rate": as_click_rates(repeat, "ranked"),
            "repeat_error": np.sqrt(repeat_variance),
            "random_rate": as_click_rates(random, "random"),
            "random_error": np.sqrt(random_variance),
        }
    )
    return table.join(examination_range(table)), pd.Series(by_item, positions)
