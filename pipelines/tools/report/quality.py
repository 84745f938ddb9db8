"""Sections on how good the scores are: for whom, against what, and on which days."""

import math

import pandas as pd
from matplotlib.axes import Axes
from pyspark.sql import functions as F

from pipelines.stages.evaluate.catalogue import PREFIX
from pipelines.tools.experiments.summary import against_baseline
from pipelines.tools.report.section import GREY, Section, as_percent, panels
from pipelines.tools.report.subject import Subject

GROUPS = {
    "activity": "users, most active first",
    "popularity": "items, most clicked first",
}
BANDS_PER_LOGIT, FEWEST_ROWS = 4, 30
OVER_DAYS = {
    ("uniform", "auc"): "AUC on uniform rows",
    ("all", "auc"): "AUC on all rows",
    ("all", "calibration"): "Predicted over actual clicks",
    ("reordered", "lift"): "Lift of the model's order",
    ("lists", "lift"): "Lift of the model's lists",
}


def measure_name(metric: str) -> str:
    """Return a metric's name as the page shows it, such as "Recall@20"."""
    return "AUC" if metric == "auc" else metric.removeprefix(PREFIX).capitalize()


def comparison(subject: Subject) -> Section | None:
    """Return the section with the table of methods that `dib compare` measured, the best first."""
    if (rows := subject.compared_by).empty:
        return None
    where = rows["slice"].iloc[0]
    table = pd.DataFrame(
        {
            "method": row["name"],
            measure_name(row.metric): f"{row['mean']:.4f} ± {row.margin:.4f}",
            "against the baseline": "" if row.method == row.baseline else against_baseline(row),
        }
        for _, row in rows.sort_values("mean", ascending=False).iterrows()
    )
    text = f"On {where} rows. ± is a 95% interval over seeds, and for a difference also over users."
    text += " Predicting all rows rewards their bias." * (where != "uniform")
    return Section("Methods compared", text, table=table)


def gains(subject: Subject) -> Section | None:
    """Return the section that plots gains by user activity and by item popularity.

    It uses the first of three sources that has data. Each source returns a caption, and rows with
    `slice`, `name`, `value`, `low` and `high`.
    """
    for source in (compared_gains, slate_gains, list_recall):
        rows, text = source(subject)
        if len(rows):
            break
    else:
        return None
    figure, all_axes = panels(2)
    parts = rows["slice"].str.rsplit("_", n=1)
    rows = rows.assign(kind=parts.str[0], group=pd.to_numeric(parts.str[1], "coerce"))
    for axes, (kind, label) in zip(all_axes, GROUPS.items(), strict=True):
        intervals(axes, of_kind := rows[rows.kind == kind].sort_values("group"))
        axes.set(xlabel=label, xticks=of_kind.group.unique(), title=f"By {kind}")
        axes.margins(x=0.1)
    if rows.name.nunique() > 1:
        all_axes[0].legend()
    return Section("Gains by user activity and item popularity", text, figure)


def intervals(axes: Axes, rows: pd.DataFrame) -> None:
    """Plot each group's value with its error bar, with the series of each `name` side by side."""
    count = rows.name.nunique()
    for number, (name, series) in enumerate(rows.groupby("name")):
        errors = [
            (series.value - series.low).clip(lower=0),
            (series.high - series.value).clip(lower=0),
        ]
        shift = (number - (count - 1) / 2) * 0.6 / count
        axes.errorbar(series.group + shift, series.value, errors, fmt="o", capsize=2, label=name)
    axes.axhline(0, color=GREY, linewidth=1)
    as_percent(axes.yaxis)


def compared_gains(subject: Subject) -> tuple[pd.DataFrame, str]:
    """Return each method's gain in recall over the baseline, from `dib compare`, and a caption."""
    rows, k = subject.comparisons, subject.config.recommend.k
    if not rows.empty:
        rows = rows[(rows.metric == f"{PREFIX}recall@{k}") & (rows.method != rows.baseline)]
        rows = rows[rows.difference_margin < math.inf]
        gap, margin = rows.difference, rows.difference_margin
        rows = rows.assign(value=gap, low=gap - margin, high=gap + margin)
    return rows, f"Recall@{k} of the lists less the baseline's, with 95% intervals."


def slate_gains(subject: Subject) -> tuple[pd.DataFrame, str]:
    """Return each group's lift if the slates were in the model's order, and a caption."""
    text = (
        "The change in each group's clicks if every slate were in the model's order, with 95% "
        "intervals by user. Groups had equal shares of the window's rows, or of its clicks."
    )
    slates = subject.slates
    if not slates or slates.fault:
        return pd.DataFrame(), text
    lifts = {
        name: slates.estimates(slates.rows[kind] == name)["lift"]
        for kind in GROUPS
        for name in slates.rows[kind].dropna().unique()
    }
    rows = ({"slice": name, "name": "", **lift._asdict()} for name, lift in lifts.items())
    return pd.DataFrame(row for row in rows if row["low"] is not None), text


def list_recall(subject: Subject) -> tuple[pd.DataFrame, str]:
    """Return the recall of the model's lists in each slice, and a caption."""
    k = subject.config.recommend.k
    rows = [
        {"slice": name, "name": "", **recall._asdict()}
        for (name, metric), recall in subject.metrics.items()
        if metric == f"{PREFIX}recall@{k}" and recall.low is not None
    ]
    return pd.DataFrame(rows), (
        f"Recall@{k} of the lists. For gains over a baseline, run dib compare with "
        f"--metrics {PREFIX}recall@{k}."
    )


def calibration(subject: Subject) -> Section | None:
    """Return the section that plots the actual click rate against the predicted probability."""
    if ("all", "auc") not in subject.metrics:
        return None
    chance = F.col("probability")
    band = F.floor(F.log(chance / (1 - chance)) * BANDS_PER_LOGIT)
    totals = subject.predictions.groupBy(band).agg(F.count("*"), F.avg(chance), F.avg("label"))
    bands = pd.DataFrame(totals.collect(), columns=["band", "rows", "predicted", "actual"])
    if (bands := bands[bands.rows >= FEWEST_ROWS].sort_values("predicted")).empty:
        return None
    figure, (axes,) = panels()
    margin = 1.96 * (bands.predicted * (1 - bands.predicted) / bands.rows) ** 0.5
    axes.plot(bands.predicted, bands.predicted, "--", color=GREY, label="perfect")
    low, high = (bands.predicted - margin).clip(lower=0), bands.predicted + margin
    axes.fill_between(bands.predicted, low, high, color=GREY, alpha=0.15, label="chance alone, 95%")
    axes.plot(bands.predicted, bands.actual, "o", label="the day's rows")
    axes.set(xlabel="probability", ylabel="actual click rate")
    as_percent(axes.xaxis, axes.yaxis)
    axes.legend()
    ratio = subject.metrics["all", "calibration"].value
    return Section("Calibration", f"The model expected {ratio:.2f} times the day's clicks.", figure)


def over_days(subject: Subject) -> Section | None:
    """Return the section that plots up to four metrics by day, for each day's served model."""
    if (rows := subject.history).empty:
        return None
    serving = {day: model.model_id for day, model in subject.served.items()}
    rows = rows[rows.model_id == rows.event_date.map(serving)].dropna(subset="value")
    by_key = dict(list(rows.sort_values("event_date").groupby(["slice", "metric"])))
    if not (shown := [key for key in OVER_DAYS if len(by_key.get(key, ())) > 1][:4]):
        return None
    figure, all_axes = panels(len(shown), 2.4)
    for axes, key in zip(all_axes, shown, strict=True):
        series = by_key[key]
        axes.plot(series.event_date, series.value, "o-")
        if series.low.notna().any():
            axes.fill_between(series.event_date, series.low, series.high, alpha=0.15)
        if key[1] == "lift":
            as_percent(axes.yaxis)
        axes.set_title(OVER_DAYS[key])
        ticks = series.event_date.iloc[:: -(-len(series) // 4)]
        axes.set_xticks(ticks, [f"{day:%m-%d}" for day in ticks])
    return Section("Metrics over days", "Each day is judged by the model that served it.", figure)
