"""What the page opens with: whether the model beats the present ranker, and plain training."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from pipelines.engine.ledger import total_rows
from pipelines.runtime.days import stretches
from pipelines.stages.evaluate.auc_gain import auc_gain, paired_scores
from pipelines.stages.evaluate.bootstrap import Estimate, estimate
from pipelines.stages.evaluate.estimators import POOR_OVERLAP
from pipelines.stages.evaluate.reordering import totals
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.tools.experiments.summary import verdict
from pipelines.tools.report.quality import measure_name
from pipelines.tools.report.subject import Subject

BADGES = {"better": "Better", "worse": "Worse", "tie": "Too close to call", "unknown": "Unknown"}
AB_TEST = "Confirm it in an A/B test before it serves everyone."
# By the verdict against the present ranker: the headline, and what to do next.
ANSWERS = {
    "better": ("The model should get more clicks than your present ranker", AB_TEST),
    "worse": (
        "The model would get fewer clicks than your present ranker",
        "Keep the present ranker. It may know things that the model's fields do not: "
        "add them, or log its score as log.ranker_score.",
    ),
    "tie": (
        "The model and your present ranker are too close to call",
        "More days or an A/B test would narrow the range.",
    ),
    "unknown": (
        "The log cannot tell whether the model would beat your present ranker",
        "An A/B test would settle it.",
    ),
}
FIRST_PLAIN_FORMAT = 5  # in earlier models, `plain` had a position term


class Finding(NamedTuple):
    subject: str  # what was compared
    word: str  # a key of `BADGES`
    result: str
    basis: str = ""

    @property
    def badge(self) -> str:
        return BADGES[self.word]


class Answer(NamedTuple):
    headline: str
    next_step: str
    against_ranker: list[Finding]
    against_plain: list[Finding]


def answer(subject: Subject) -> Answer:
    """The headline is about clicks, and follows the first estimate of them that the log allows."""
    in_clicks = [*own_order(subject), *own_lists(subject)]
    word = next((finding.word for finding in in_clicks if finding.word != "unknown"), "unknown")
    headline, next_step = ANSWERS[word]
    if word in ("tie", "unknown") and (slates := subject.slates) and not slates.rows.empty:
        next_step = next_step if slates.is_measured else f"{slates.advice()}."
    others = [*against_plain(subject), *compared(subject)]
    return Answer(headline, next_step, [*in_clicks, *ranker_score(subject)], others)


def sentence(text: str | None) -> str:
    return f"{text[0].upper()}{text[1:]}." if text else ""


def in_clicks(what: str, lift: Estimate, basis: str) -> Finding:
    if lift.value is None or lift.low is None:
        reason = lift.note if lift.value is None else "there are too few users to go by"
        reason = (reason or "").partition(". To settle")[0]
        if reason.startswith(POOR_OVERLAP):
            return Finding(
                what, "unknown", "The log has too few rows like these.", sentence(reason)
            )
        return Finding(what, "unknown", sentence(reason))
    result = f"{lift.value:+.1%} clicks, probably between {lift.low:+.1%} and {lift.high:+.1%}."
    return Finding(what, lift.verdict, result, f"{basis} {sentence(lift.note)}")


def in_auc(what: str, gain: Estimate, basis: str) -> Finding:
    if gain.value is None or gain.note:
        return Finding(what, "unknown", "Too few users clicked on those rows to tell.")
    result = f"{gain.value:+.3f} AUC, probably between {gain.low:+.3f} and {gain.high:+.3f}."
    return Finding(what, gain.verdict, result, basis)


def own_order(subject: Subject) -> Iterator[Finding]:
    if slates := subject.slates:
        each = ", each day by the model that served it" * (len(subject.pooled_days) > 1)
        basis = f"From {stretches(subject.pooled_days)}{each}."
        lift = slates.estimates()["lift"]
        yield in_clicks("The same items, in the model's order", lift, basis)


def own_lists(subject: Subject) -> Iterator[Finding]:
    lift = subject.metrics.get(("lists", "lift"))
    # A stored lift with this note guessed the ranker's chances, which a personal ranker defeats.
    if lift and subject.day in subject.pooled_days and "estimated" not in (lift.note or ""):
        yield in_clicks("The model's own choice of items", lift, f"From {subject.day}.")


def ranker_score(subject: Subject) -> Iterator[Finding]:
    for name, rows in (("shuffled", "in random order"), ("uniform", "at random")):
        if gain := subject.metrics.get((name, "auc_over_ranker")):
            what = f"Predicting clicks on items shown {rows}"
            yield in_auc(what, gain, f"Beside the ranker's own score, on {subject.day}.")


def against_plain(subject: Subject) -> Iterator[Finding]:
    """Where a `plain` model scored the day before this one did."""
    if subject.record is None or subject.record.method == "plain":
        return
    models = subject.models
    plain = models.index[(models.method == "plain") & (models.format >= FIRST_PLAIN_FORMAT)]
    if theirs := subject.replaced_predictions(set(plain)):
        yield from on_the_same_slates(subject, theirs)
        rows = paired_scores(subject.daily("predictions").where("uniform"), theirs)
        if rows.label.nunique() > 1:
            basis = f"From {len(rows):,} rows of {subject.day}."
            yield in_auc("Predicting clicks on items shown at random", auc_gain(rows), basis)


def on_the_same_slates(subject: Subject, theirs: DataFrame) -> Iterator[Finding]:
    if not subject.slates:
        return
    other = theirs.select("event_id", theirs.score.alias("other"))
    both = subject.daily("predictions").join(other, "event_id", "inner")
    sample = slate_sample(both, total_rows(subject.ledger.records["score"], [subject.day]), "other")
    slates = Slates(sample, subject.curves, subject.config.stats)
    if slates.estimates()["lift"].value is not None:
        gain = totals(slates.in_model_order).ips / totals(slates.reordered("other")).ips - 1
        what = "The same items, in the model's order and in plain training's"
        yield in_clicks(what, estimate(gain, slates.basis()), f"From {subject.day}.")


def compared(subject: Subject) -> Iterator[Finding]:
    """What `dib compare` found for the method that served the day, or else for the config's."""
    rows = subject.compared_by
    served = subject.config.train if subject.record is None else subject.record
    if rows.empty:
        return
    own = rows[(rows.method == served.method) & (rows.backbone == served.backbone)]
    for _, row in own[own.method != own.baseline].iterrows():
        what = f"{row.method} and {row.baseline}, each trained {row.seeds} times"
        gap, doubt = row.difference, row.difference_margin
        if row["slice"] != "uniform":
            yield Finding(what, "unknown", "No items were shown at random, to compare them fairly.")
        elif not np.isfinite(doubt):
            yield Finding(what, "unknown", "Too few users clicked on random items to tell.")
        else:
            result = (
                f"{gap:+.3f} {measure_name(row.metric)}, "
                f"probably between {gap - doubt:+.3f} and {gap + doubt:+.3f}."
            )
            yield Finding(what, verdict(row), result, "On items that were shown at random.")
