"""The config's section `outcomes`."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dib_model.batch import CLICK, Head
from pipelines.runtime.errors import suggest
from pipelines.runtime.settings import Section, Text, spark_text
from pipelines.stages.ingest.settings import Clicks

MAX_OUTCOMES = 16


class OutcomeLog(Clicks):
    """A log of its own, whose rows are matched to impressions as a click log's are."""

    window_hours: float = Field(default=168, gt=0, le=24 * 90)
    """A row counts for the latest matching impression at most this many hours before it."""

    max_unmatched_share: float = Field(default=0.99, ge=0, le=1)
    """At most this share of the rows may match no impression. Many orders follow none."""


class Outcome(Section):
    """Something to predict besides the click."""

    value: Annotated[Text, BeforeValidator(spark_text)] | None = None
    """This column or expression gives the outcome. In a log of its own, the default is true."""

    kind: Literal["flag", "amount"] = "flag"
    """A flag is yes or no. An amount is a number of 0 or more."""

    after: Text | None = None
    """The outcome happens only after this one: `click`, or a flag."""

    log: OutcomeLog | None = None
    """The outcome is read from this log. By default it is in the same log as the one that it comes
    after."""

    adjusted_for: Text | None = None
    """An amount is replaced by its quantile among the rows that are alike in this column, as watch
    time is among videos of about the same length."""


def log_owner(outcomes: Mapping[str, Outcome], name: str) -> str | None:
    """Return the outcome whose `log` holds this one, or None if it is in the log of impressions."""
    outcome = outcomes[name]
    if outcome.log:
        return name
    return log_owner(outcomes, outcome.after) if outcome.after and outcome.after != CLICK else None


def follows_click(outcomes: Mapping[str, Outcome], name: str) -> bool:
    after = outcomes[name].after
    return follows_click(outcomes, after) if after and after != CLICK else after == CLICK


def heads_of(outcomes: Mapping[str, Outcome]) -> list[Head]:
    return [Head(name, each.after, each.kind == "amount") for name, each in outcomes.items()]


def in_order(outcomes: dict[str, Outcome]) -> dict[str, Outcome]:
    """Check the outcomes, and return them with each after the one that it follows."""
    flags = {CLICK, *(name for name, outcome in outcomes.items() if outcome.kind == "flag")}
    for name, outcome in outcomes.items():
        if name == CLICK or not re.fullmatch("[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
            raise ValueError(f"{name!r} is no name for an outcome; use one such as add_to_cart")
        if outcome.after and outcome.after not in flags:
            hint = suggest(outcome.after, flags - {name})
            raise ValueError(f"{name} comes after {outcome.after!r}, which is no flag; {hint}")
    ordered: dict[str, Outcome] = {}
    while waiting := sorted(outcomes.keys() - ordered.keys()):
        if not (ready := [name for name in waiting if outcomes[name].after not in waiting]):
            raise ValueError(f"{waiting[0]} comes after itself")
        ordered |= {name: outcomes[name] for name in ready}
    for name, outcome in ordered.items():
        has_log = log_owner(ordered, name)
        if not outcome.value and not (outcome.log and outcome.kind == "flag"):
            raise ValueError(f"{name} needs a `value`")
        if outcome.adjusted_for and (has_log or outcome.kind != "amount"):
            raise ValueError(f"{name}: `adjusted_for` is for an amount in the log of impressions")
    return ordered


Outcomes = Annotated[dict[str, Outcome], Field(max_length=MAX_OUTCOMES), AfterValidator(in_order)]
