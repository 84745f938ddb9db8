"""Sections on how exposure is spread over positions and items, in the log and in the lists."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from pyspark.sql import functions as F

from pipelines.stages.evaluate.catalogue import POPULARITY_GROUPS
from pipelines.stages.stats.items import MIN_FORECAST
from pipelines.tools.report.section import GREY, LONGEST_NAME, Section, as_percent, panels
from pipelines.tools.report.subject import Subject

DIAL = (0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 1)


def examination(subject: Subject) -> Section | None:
    """Return the section on examination and click rate by position, for the main contexts."""
    if not (curves := subject.main_curves):
        return None
    figure, all_axes = panels(len(curves))
    top = 1.1 * max(curve.examination.max() for curve in curves.values())
    for axes, (context, curve) in zip(all_axes, curves.items(), strict=True):
        axes.plot(curve.examination, "o-", label="examination")
        low, high = (curve[f"examination_{end}"].astype(float) for end in ("low", "high"))
        axes.fill_between(curve.index, low, high, alpha=0.15, label="what the log allows")
        if (rate := curve.clicks / curve.impressions).iloc[0]:
            axes.plot(rate / rate.iloc[0], "o--", color=GREY, label="click rate")
        axes.set(title=f"{context:.{LONGEST_NAME}}", xlabel="position", ylim=(0, top))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        as_percent(axes.yaxis)
    all_axes[0].set_ylabel("of the first position's")
    all_axes[0].legend()
    text = (
        "Examination compares the same items in different positions. Where the click rate falls "
        "faster, the rest is the ranker putting better items first."
    )
    return Section("Attention by position", text, figure)


def long_tail_shares(items: pd.DataFrame) -> list[NDArray]:
    """Return the cumulative shares of items, impressions and clicks, from the most shown item down.

    `items` is `Subject.items`.
    """
    parts = items["items"], items["items"] * items.impressions, items.clicks
    return [np.r_[0, part.cumsum() / max(part.sum(), 1)] for part in parts]


def long_tail(subject: Subject) -> Section | None:
    """Return the section on how the log, and the model's lists, concentrate on popular items."""
    if subject.items.empty:
        return None
    groups = range(1, POPULARITY_GROUPS + 1)
    by_group = {n: subject.metrics.get((f"popularity_{n}", "recommendation_ratio")) for n in groups}
    ratios = pd.Series({number: ratio.value for number, ratio in by_group.items() if ratio})
    figure, (tail, *others) = panels(2 if len(ratios) else 1)
    items, impressions, clicks = long_tail_shares(subject.items)
    tail.plot(items, impressions, label="impressions")
    tail.plot(items, clicks, label="clicks")
    tail.plot([0, 1], [0, 1], "--", color=GREY, label="even")
    tail.set(xlabel="items, most shown first", title="Cumulative share in the log")
    as_percent(tail.xaxis, tail.yaxis)
    tail.legend()
    text = f"The window has {subject.items['items'].sum():,} items."
    for axes in others:
        axes.bar(ratios.index, ratios)
        axes.axhline(1 / POPULARITY_GROUPS, linestyle="--", color=GREY)
        axes.set(xlabel="popularity group, most clicked first", xticks=ratios.index)
        axes.set_title("Recommendation ratio: share of the model's lists")
        as_percent(axes.yaxis)
        text += " Each group had a tenth of the clicks, so a bar above the line is amplified."
    return Section("The long tail", text, figure)


def dial(subject: Subject) -> Section | None:
    """Return the section on how `recommend.popularity_weight` trades clicks against popularity.

    For each weight in `DIAL`, it plots the click rate and the popularity of each user's top item.
    That item is picked among the rows that the user was shown, so no lists need to be made.
    """
    if ("all", "user_auc") not in subject.metrics or subject.items.empty:
        return None
    stats = subject.daily("item_stats").select("item_id", "popularity_forecast")
    rows = subject.predictions.dropna(subset=["user_id"]).join(stats, "item_id", "left")
    forecast = F.coalesce("popularity_forecast", F.lit(MIN_FORECAST))
    pick = F.struct((F.col("label") / F.col("seen")).alias("click"), forecast.alias("popularity"))
    orders = (F.struct(F.col("score") * forecast**power, F.xxhash64("event_id")) for power in DIAL)
    users = rows.groupBy("user_id").agg(
        F.array(*(F.max_by(pick, order) for order in orders)).alias("picks"),
        F.count("*").alias("n"),
    )
    picks = users.where("n > 1").select(F.posexplode("picks"))
    means = picks.groupBy("pos").agg(
        F.avg("col.popularity"), F.avg("col.click"), F.stddev("col.click") / F.sqrt(F.count("*"))
    )
    curve = pd.DataFrame(sorted(means.collect()), columns=["step", "popularity", "click", "error"])
    if curve.empty or curve.error.isna().any():
        return None
    figure, (clicks, popularity) = panels(2)
    clicks.plot(curve.click, "o-")
    margin = 1.96 * curve.error
    clicks.fill_between(curve.step, curve.click - margin, curve.click + margin, alpha=0.15)
    clicks.set_title("Click rate of each user's top pick, if shown first")
    popularity.plot(curve.popularity, "o-")
    popularity.set_title("Its popularity, where the top item has 1")
    for axes in (clicks, popularity):
        axes.set_xticks(curve.step, list(map(str, DIAL)))
        axes.set_xlabel("recommend.popularity_weight")
    text = (
        "PDA multiplies each score by a power of the item's forecast popularity. The top pick is "
        "among the items that the user was shown on the day, and the band is a 95% interval."
    )
    return Section("The popularity dial", text, figure)
