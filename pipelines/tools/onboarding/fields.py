"""Guesses the kind of field for each column that has no role, or says why to leave it out."""

import re

import pandas as pd
from sklearn.metrics import roc_auc_score

from pipelines.tools.onboarding.roles import is_time
from pipelines.tools.onboarding.sample import NEARLY_ALL, Sample


def word_pattern(stems: str) -> re.Pattern[str]:
    """Return a pattern for slugs that contain one of the space-separated words, even inflected."""
    return re.compile(rf"(^|_)({'|'.join(stems.split())})(s|e?d|ing)?(time|ms|secs?)?($|_)")


OUTCOMES = word_pattern(
    "click like dislike hate follow comment forward share view play watch stay dwell skip complete "
    "completion finish purchase buy bought convert conversion cart checkout revenue rating enter "
    "install subscribe save favorite favourite engage engagement reward label bounce "
    "order booked booking spent scroll gmv ctr cvr"
)
SCORES = re.compile("(model_|ranker_|predicted_|p_?)?(score|ctr|prediction|relevance)")
ROW_IDS = re.compile(r"(^|_)(session|request|slate|impression|event|row|trace|pageview)_?(uu)?id$")
CODES = re.compile(
    r"(?<!b|a)id$|(^|_)(code|type|zip|zipcode|postcode|category|cat|class|onehot)($|_)"
)
LISTS = word_pattern("tag genre keyword topic categories label interest")
TEXTS = word_pattern("title query description caption headline summary text")
FEW_VALUES, MIN_ROWS, LONG_TEXT, BINS, LEAKING_AUC = 20, 20, 100, 20, 0.9


def kind_of(sample: Sample, name: str, separator: str) -> str:
    """Guess from a column's values and name which kind of field it is."""
    texts = sample.text[name].dropna()
    if is_vector(texts):
        return "vector"
    if is_text(texts, sample.words(name)):
        return "text"
    has_separator, numbers = texts.str.contains(separator, regex=False), sample.read(name, "number")
    # `20,43` is a number with a decimal comma, unless other values or the name say that it is not.
    is_list = LISTS.search(name) or numbers[texts.index[has_separator]].isna().any()
    is_prose = texts.str.contains(", ").any() and not LISTS.search(name)
    is_plain = not (is_prose or texts.str.match(r"[\[({]").any())  # unlike the range `(0,10]`
    if texts.str.fullmatch(r"\[.*\]").all() or (
        has_separator.mean() > 0.02 and is_list and is_plain
    ):
        return "multi"
    if not sample.holds(name, "number") or texts.str.match(r"0\d").any():
        return "categorical"
    is_measure = numbers.nunique() > FEW_VALUES and not CODES.search(sample.words(name))
    return "numeric" if is_measure or (numbers % 1).any() else "categorical"


def list_separator(samples: list[Sample]) -> str:
    """Return the comma, bar or semicolon that most values have in columns named like lists.

    The comma is the default.
    """
    list_columns = [
        s.text[name].dropna() for s in samples for name in s.names if LISTS.search(name)
    ]
    counts = {
        mark: sum(t.str.contains(mark, regex=False).sum() for t in list_columns) for mark in ",|;"
    }
    return max(counts, key=counts.__getitem__)


def why_useless(sample: Sample, name: str, kind: str) -> str | None:
    """Return why a model could learn nothing from the column, or None if it could."""
    texts = sample.text[name]
    if texts.nunique(dropna=False) < 2:
        return "has the same value on every sampled row"
    if name.startswith("unnamed"):
        return "has no name, like a saved row number"
    if texts.str.len().mean() > LONG_TEXT and kind == "categorical":
        return "has long values that are not words"
    is_unique = texts.nunique() > NEARLY_ALL * max(texts.count(), MIN_ROWS)
    numbers = sample.read(name, "number").dropna()
    is_row_number = (
        kind == "numeric" and not (numbers % 1).any() and numbers.is_monotonic_increasing
    )
    if is_unique and (kind == "categorical" or is_row_number):
        return "differs on nearly every row, like a row id"
    return None


def is_text(texts: pd.Series, words: str) -> bool:
    """Return whether the values are many different phrases, or the column is named like text."""
    has_letters = texts.str.contains("[^-+.,:/ 0-9]").mean() > 0.5
    if (
        LISTS.search(words)
        or CODES.search(words)
        or texts.str.match(r"[\[{]").all()
        or not has_letters
    ):
        return False
    is_wordy = texts.nunique() > FEW_VALUES and texts.str.split().str.len().mean() >= 3
    return is_wordy or bool(TEXTS.fullmatch(words.rpartition("_")[2]))


def is_vector(texts: pd.Series) -> bool:
    """Return whether the values are lists of numbers, over a tenth of which have fractions."""
    lists = texts.head(1000).str.strip("[]{}() ").str.split(r"[,;|\s]+")
    values = lists.explode()
    numbers = pd.to_numeric(values.str.strip("\"'"), errors="coerce")
    is_list = texts.str.startswith("[").all() or (lists.str.len() > 2).mean() > NEARLY_ALL
    return is_list and numbers.notna().mean() > NEARLY_ALL and (numbers % 1 > 0).mean() > 0.1


def why_unfit_in_dimension(sample: Sample, name: str, kind: str) -> str | None:
    """Return why a dimension's column should not be a field, or None if it may be one."""
    is_number = sample.holds(name, "number") and not sample.holds(name, "flag")
    if is_number and OUTCOMES.search(sample.words(name)):
        return "is named like a total of outcomes, which may include the days to predict"
    return why_useless(sample, name, kind)


def why_unfit_in_log(sample: Sample, name: str, kind: str, label: pd.Series | None) -> str | None:
    """Return why a column of the log should not be a field, or None if it may be one."""
    if ROW_IDS.search(name):
        return "is named like a row id"
    if label is not None and (how := describe_leak(sample, name, kind, label)):
        return f"looks like an outcome: {how}"
    if is_time(sample, name):
        return "is a time, and later days would have only unseen values"
    if OUTCOMES.search(sample.words(name)):
        return "is named like an outcome, which is not known when the item is shown"
    if SCORES.fullmatch(name):
        return "is named like a ranker's own score, which would bring its bias"
    return why_useless(sample, name, kind)


def describe_leak(sample: Sample, name: str, kind: str, label: pd.Series) -> str | None:
    """Say how the column gives the label away, or return None if the sample shows no leak.

    It leaks if it predicts the label too well by itself, or if nearly every row on which it departs
    from its usual value is a click.
    """
    values = sample.text[name]
    if kind == "numeric":
        values = (sample.read(name, "number").rank(method="min", pct=True) * BINS) // 1
    values, label = values[label.notna()].astype(str), label.dropna()
    # Click rates from one half of the rows predict the other's, so a rare value shows nothing.
    rates, held_out = label[::2].groupby(values[::2]).mean(), label[1::2]
    if held_out.value_counts().reindex([0, 1], fill_value=0).min() < MIN_ROWS:
        return None
    auc = roc_auc_score(held_out, values[1::2].map(rates).fillna(label.mean()))
    if auc > LEAKING_AUC:
        return f"alone, it predicts the label with an AUC of {auc:.2f}"
    unusual = label[values != values[label == 0].mode()[0]]
    if len(unusual) >= MIN_ROWS and 1 - unusual.mean() < (1 - NEARLY_ALL) * (1 - label.mean()):
        return f"where it has other than its usual value, {unusual.mean():.0%} of rows are clicks"
    return None
