"""What the page opens with: how biased the log is, and whether the model beats its baseline."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipelines.evaluate.bootstrap import Estimate
from pipelines.evaluate.job import read_metrics
from pipelines.experiments.summary import verdict
from pipelines.report.exposure import long_tail_shares
from pipelines.report.subject import Subject

VERBS = {"better": "is better than", "worse": "is worse than", "tie": "cannot be told apart from"}
POLICIES = {
    ("reordered", "ips"): "with each slate put in the model's order",
    ("lists", "doubly_robust"): "if the model's lists were shown",
}


class Finding(NamedTuple):
    claim: str
    measure: str
    sureness: str
    word: str  # better, worse, tie, or unknown


def bias(subject: Subject) -> Iterator[tuple[str, str]]:
    """Figures, each with what it says."""
    if not (places := subject.positions).empty:
        last = places[places.impressions >= places.impressions.max() / 100].iloc[1:].tail(1)
        for position, share in last.examination.items():
            yield (
                f"{share:.0%}",
                (f"of the attention at position {places.index[0]} reaches position {position}"),
            )
    if not subject.items.empty:
        items, impressions, _ = long_tail_shares(subject.items)
        share = np.interp(0.1, items, impressions)
        yield f"{share:.0%}", "of impressions go to the most shown tenth of the items"
    if subject.record is not None and (power := subject.record.get("conformity") or 0) > 0:
        yield f"{2**power - 1:+.0%}", "more clicks come from an item being twice as popular"


def findings(subject: Subject) -> list[Finding]:
    """The most direct evidence first. What the log cannot tell comes last."""
    found = [*compared(subject), *against_plain(subject), *against_the_log(subject)]
    return sorted(found, key=lambda finding: finding.word == "unknown")


def compared(subject: Subject) -> Iterator[Finding]:
    """Of the config's method, or if that was not compared, the one that validated best."""
    rows = subject.comparisons
    if rows.empty or (rows := rows[rows.method != rows.baseline]).empty:
        return
    train, validated = subject.config.train, rows[rows["slice"] == "validation"]
    own = validated[(validated.method == train.method) & (validated.backbone == train.backbone)]
    name = (validated if own.empty else own).sort_values("mean").name.iloc[0]
    aucs = rows[(rows.name == name) & (rows.metric == "auc")].set_index("slice", drop=False)
    if aucs.empty:
        return
    row = aucs.loc["uniform" if "uniform" in aucs.index else "all"]
    where = "rows shown at random" if row["slice"] == "uniform" else "all rows, which rewards bias"
    gap, doubt, word = row.difference, row.difference_margin, verdict(row)
    yield Finding(
        f"{name} {VERBS[word]} {row.baseline}",
        f"AUC {row['mean']:.4f} against {row['mean'] - gap:.4f} on {where}",
        f"The difference is {Estimate(gap, gap - doubt, gap + doubt).spelled('+.4f')}: a 95% "
        f"interval over {row.seeds} seeds, which leaves out the sampling of the rows.",
        word,
    )


def against_plain(subject: Subject) -> Iterator[Finding]:
    """Where the latest `plain` model has scored the day too."""
    if subject.record is None or subject.record.method == "plain":
        return
    plain = subject.models.index[subject.models.method == "plain"]
    scored = [m.model_id for day, m in subject.ledger.published if day == subject.day]
    if not (rivals := [name for name in scored if name in plain]) or not subject.metrics:
        return
    theirs = read_metrics(subject.warehouse, subject.day, rivals[-1])
    for key, policy in POLICIES.items():
        own, other = (metrics.get(key, Estimate(None)) for metrics in (subject.metrics, theirs))
        if own.value and own.low and own.high and other.value and other.low and other.high:
            doubt = math.hypot(own.high - own.low, other.high - other.low) / 2
            gap = own.value - other.value
            word = word_for(difference := Estimate(gap, gap - doubt, gap + doubt))
            yield Finding(
                f"The debiased model {VERBS[word]} the plain one",
                f"Click rate {own.value:.4f} against {other.value:.4f}, {policy}",
                f"The difference is {difference.spelled('+.4f')}: a 95% interval by user, taking "
                f"the two as independent, from {own.note}.",
                word,
            )
            return


def against_the_log(subject: Subject) -> Iterator[Finding]:
    metrics = subject.metrics
    for (name, estimator), policy in POLICIES.items():
        if not (lift := metrics.get((name, "lift"))):
            continue
        what = "order" if name == "reordered" else "choice of items"
        if lift.value is None:
            claim = f"The log cannot tell whether the model's {what} is better"
            yield Finding(claim, f"No click rate {policy}", f"{lift.note}.", "unknown")
            continue
        own, logged, rows, cut = (
            metrics[name, metric].value
            for metric in (estimator, "click_rate", "effective_rows", "clipped_share")
        )
        yield Finding(
            f"The model's {what} {VERBS[word_for(lift)]} the logged one",
            f"Click rate {own:.4f} against {logged:.4f}, {policy}",
            f"The lift is {lift.spelled('+.1%')}: a 95% interval by user, from {lift.note}, "
            f"with {rows:,.0f} effective rows and {cut:.1%} of the weights clipped.",
            word_for(lift),
        )


def word_for(gain: Estimate) -> str:
    return "better" if (gain.low or 0) > 0 else "worse" if (gain.high or 0) < 0 else "tie"
