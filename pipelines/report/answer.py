"""What the page opens with: how biased the log is, and whether the model beats its baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from pipelines.evaluate.auc_gain import auc_gain, paired_scores
from pipelines.evaluate.bootstrap import Estimate, estimate
from pipelines.evaluate.corrected import slate_totals
from pipelines.experiments.summary import verdict
from pipelines.report.exposure import long_tail_shares
from pipelines.report.quality import measure_name
from pipelines.report.subject import Subject

VERBS = {"better": "is better than", "worse": "is worse than", "tie": "cannot be told apart from"}
BIASED = " at predicting the log, bias included"
FLATTERED = " A personal ranker makes this an overestimate."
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
    """The most direct evidence first, and what the log cannot tell last."""
    found = [*compared(subject), *against_plain(subject), *against_the_log(subject)]
    return sorted(found, key=lambda finding: (finding.word == "unknown", BIASED in finding.claim))


def compared(subject: Subject) -> Iterator[Finding]:
    """Of the config's method, or if that was not compared, the one that validated best."""
    rows, train = subject.compared_by, subject.config.train
    if rows.empty or (rows := rows[rows.method != rows.baseline]).empty:
        return
    losses = subject.comparisons.query("slice == 'validation'").set_index("name")["mean"]
    own = rows[(rows.method == train.method) & (rows.backbone == train.backbone)]
    row = (rows if own.empty else own).sort_values("name", key=lambda n: n.map(losses)).iloc[0]
    is_fair, word = row["slice"] == "uniform", verdict(row)
    gap, doubt = row.difference, row.difference_margin
    yield Finding(
        f"{row['name']} {VERBS[word]} {row.baseline}{'' if is_fair else BIASED}",
        f"{measure_name(row.metric)} {row['mean']:.4f} against {row['mean'] - gap:.4f} on "
        + ("rows shown at random" if is_fair else "all rows"),
        f"The difference is {Estimate(gap, gap - doubt, gap + doubt).spelled('+.4f')}: a 95% "
        f"interval over {row.seeds} seeds, which leaves out the sampling of the rows.",
        word,
    )


def lift_told(lift: Estimate) -> str:
    sureness = "too few users for an interval" if lift.low is None else "a 95% interval by user"
    return f"The lift is {lift.spelled('+.1%')}: {sureness}, from {lift.note}"


def against_plain(subject: Subject) -> Iterator[Finding]:
    """Where a `plain` model scored the day before this one did."""
    if subject.record is None or subject.record.method == "plain":
        return
    plain = set(subject.models.index[subject.models.method == "plain"])
    if theirs := subject.replaced_predictions(plain):
        yield from on_uniform_rows(subject, theirs)
        yield from on_the_same_slates(subject, theirs)


def on_uniform_rows(subject: Subject, theirs: DataFrame) -> Iterator[Finding]:
    """These rows have no bias, so no estimate of attention is needed."""
    rows = paired_scores(subject.daily("predictions").where("uniform"), theirs)
    if (gain := auc_gain(rows)).low is not None:
        yield Finding(
            f"The debiased model {VERBS[gain.verdict]} the plain one",
            f"By AUC on the {len(rows):,} rows that were shown at random",
            f"The difference is {gain.spelled('+.4f')}: a 95% interval by user.",
            gain.verdict,
        )


def on_the_same_slates(subject: Subject, theirs: DataFrame) -> Iterator[Finding]:
    lift = subject.metrics.get(("reordered", "lift"))
    if not lift or lift.value is None:
        return
    count = subject.ledger.rows_out("score", [subject.day])
    # The same users fall in the same buckets, so the two sets of resamples are paired.
    own, other = (slate_totals(rows, count) for rows in (subject.predictions, theirs))
    if (own.rows[0], own.clicks[0]) != (other.rows[0], other.clicks[0]):  # the day was restated
        return
    gain = estimate(own.ips / other.ips - 1, lift.note)
    yield Finding(
        f"The debiased model's order {VERBS[gain.verdict]} the plain one's",
        f"Click rate {own.ips[0]:.4f} against {other.ips[0]:.4f}, "
        "with each slate put in each model's order",
        f"{lift_told(gain)}.",
        gain.verdict,
    )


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
        is_guessed = name == "lists" and "estimated" in (lift.note or "")
        yield Finding(
            f"The model's {what} {VERBS[lift.verdict]} the logged one",
            f"Click rate {own:.4f} against {logged:.4f}, {policy}",
            f"{lift_told(lift)}, with {rows:,.0f} effective rows "
            f"and {cut:.1%} of the weights clipped." + FLATTERED * is_guessed,
            lift.verdict,
        )
