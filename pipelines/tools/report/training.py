"""Sections on how the model was trained and tuned."""

import json

import pandas as pd
from matplotlib.ticker import MaxNLocator

from dib_model.ranker_copy import TERM
from pipelines.tools.report.section import GREY, ORANGE, Section, panels
from pipelines.tools.report.subject import Subject

MOST_NAMED = 12


def epochs(subject: Subject) -> pd.DataFrame:
    """Return the training history of the day's model, with a row for each epoch, counted from 1."""
    history = [] if subject.record is None else json.loads(subject.record.history)
    return pd.DataFrame(history, range(1, len(history) + 1))


def loss_terms(subject: Subject) -> Section | None:
    """Return the section that plots each term of the training loss by epoch."""
    if (history := epochs(subject)).empty:
        return None
    if (terms := pd.DataFrame(list(history.terms), history.index)).empty:
        return None
    figure, all_axes = panels(terms.shape[1], 2.2)
    best = history.validation_logloss.idxmin()
    for axes, name in zip(all_axes, terms, strict=True):
        axes.plot(terms[name].dropna(), "o-")
        axes.axvline(best, linestyle="--", color=GREY)
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    text = f"Each term's mean on the training rows. Epoch {best} validated best, and was kept."
    if "H(y|r)" in terms:
        text += " DIB lowers H(y|z) and H(y|z,r), and keeps r alone from predicting clicks."
    if TERM in terms:
        text += " z learns the clicks, and r learns what the logging ranker shows, and where."
    return Section("Loss terms by epoch", text, figure)


def validation_against_uniform(subject: Subject) -> Section | None:
    """Return the section that compares the AUC on validation rows with that on uniform rows."""
    uniform, history = subject.metrics.get(("uniform", "auc")), epochs(subject)
    if not uniform or history.empty or history.validation_auc.isna().all():
        return None
    rows = subject.history
    rows = rows[(rows["slice"] == "uniform") & (rows.metric == "auc")]
    points = rows.join(subject.models[["method", "validation_auc"]], "model_id").dropna(
        subset="validation_auc"
    )
    figure, (by_epoch, *others) = panels(2 if len(points) > 1 else 1)
    by_epoch.plot(history.validation_auc, "o-", label="validation rows, as shown")
    by_epoch.axhline(uniform.value or 0, color=ORANGE, label="the day's uniform rows")
    by_epoch.set(xlabel="epoch", title="AUC of this model")
    by_epoch.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    by_epoch.legend()
    for axes in others:
        for method, of_method in list(points.groupby("method"))[:MOST_NAMED]:
            axes.plot(of_method.validation_auc, of_method.value, "o", markersize=6, label=method)
        axes.set(xlabel="validation AUC", ylabel="uniform AUC", title="Each model and day")
        axes.margins(0.2)
        axes.locator_params("x", nbins=4)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    text = (
        "Validation rows are as biased as the training rows, and the position helps to predict "
        "them. Only the uniform rows show how well the score ranks what users like."
    )
    return Section("Validation against uniform AUC", text, figure)


def tuning(subject: Subject) -> Section | None:
    """Return the section that plots the validation loss of tuning trials against each setting.

    It shows the day's search with the most trials, among those of the config's method if there are
    any.
    """
    if (trials := subject.small("trials")).empty:
        return None
    if (trials.method == subject.config.train.method).any():
        trials = trials[trials.method == subject.config.train.method]
    trials = trials[trials.study == trials.study.mode()[0]].dropna(subset="validation_logloss")
    tried = pd.DataFrame(list(trials.parameters.map(json.loads)), trials.index)
    if tried.empty:
        return None
    figure, all_axes = panels(tried.shape[1], 2.1)
    loss = trials.validation_logloss
    for axes, name in zip(all_axes, tried, strict=True):
        axes.plot(tried[name], loss, "o", alpha=0.7)
        axes.plot(tried[name][loss.idxmin()], loss.min(), "o", color=ORANGE, markersize=6)
        for untuned in loss[trials.number == 0]:
            axes.axhline(untuned, linestyle="--", color=GREY)
        axes.set(title=name, xscale="linear" if name.endswith("_share") else "log")
        if tried[name].nunique() <= 4:
            axes.set_xticks(tried[name].dropna().unique())
        axes.xaxis.set_major_formatter("{x:.2g}")
        axes.xaxis.set_minor_formatter("")
    text = (
        f"Validation log loss of {len(trials)} trials of {trials.method.iloc[0]}, by each setting. "
        "The dashed line is the config before tuning. If a trial beat it, the best is orange."
    )
    return Section("Tuning sensitivity", text, figure)
