"""The `reordered` slices: whether the ranker's slates would get more clicks in the model's order.

A sample of users comes to the driver. A context is judged only if the log pins down how attention
falls there. Otherwise the answer says so, and what would settle it.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, SHUFFLED, optional
from pipelines.stages.evaluate.bootstrap import Estimate, bucket, unit
from pipelines.stages.evaluate.click_model import leaving_share
from pipelines.stages.evaluate.estimators import small_sample_fault, summary
from pipelines.stages.evaluate.reordering import ContextSlates, totals
from pipelines.stages.evaluate.slices import CONTEXT_PREFIX, KINDS
from pipelines.stages.ingest.slates import with_slates
from pipelines.stages.stats.attention import EVIDENCE, attention
from pipelines.stages.stats.bradley_terry import log_depth
from pipelines.stages.stats.settings import Stats

SLICE = "reordered"
SAMPLE_ROWS, LONGEST_SLATE = 2_000_000, 1000
# These are standard errors of the logarithm of examination, averaged over a context's rows. A
# context is judged up to `MOST_ERROR`, and `SETTLING_ERROR` is small enough for most questions.
MOST_ERROR, SETTLING_ERROR = 0.65, 0.05
LEAST_JUDGED = 0.9  # the share of the slates' rows that a lift must cover
MOST_CROWDING = 0.1
SHUFFLED_SHARE, PATIENCE_DAYS = 0.01, 7
NO_SLATES = "the log does not say which rows were shown together. Set log.request"


def slate_sample(predictions: DataFrame, count: int, *carried: str) -> pd.DataFrame:
    """Collect about `SAMPLE_ROWS` of the `count` predictions, drawn by user, into a pandas frame.

    It is sorted by slate and position, and also has the columns named in `carried`. `slate` is null
    where it is not known. `stands_for` says how many rows each one represents.
    """
    share = min(SAMPLE_ROWS / max(count, 1), 1)
    lot = F.pmod(F.xxhash64(unit(predictions), F.lit(SLICE)), F.lit(2**30)) / 2**30
    rows = with_slates(predictions.where(lot < share))
    # The hash is shortened so that pandas holds it exactly beside the nulls.
    slate = F.when(F.col("_slate").isNotNull(), F.shiftright(F.xxhash64("_visitor", "_slate"), 11))
    columns = rows.select(
        bucket(rows),
        slate.alias("slate"),
        optional(rows, CONTEXT).alias("context"),
        (F.col("uniform") | optional(rows, SHUFFLED).eqNullSafe(True)).alias("is_random"),
        *("event_date", "position", "label", "score", *carried),
    )
    table = columns.toArrow().to_pandas(strings_to_categorical=True, date_as_object=False)
    return table.sort_values(["slate", "position"], ignore_index=True).assign(stands_for=1 / share)


@dataclass(frozen=True)
class Slates:
    """Estimates of the lift from reordering a sample of slates.

    `sample` comes from `slate_sample`, and `curves` is the `position_stats` of its last day.
    """

    sample: pd.DataFrame
    curves: pd.DataFrame
    settings: Stats

    @cached_property
    def rows(self) -> pd.DataFrame:
        """Return the rows of the present ranker's slates, if those have 2 to `LONGEST_SLATE` rows.

        Slates that are wholly random count only if there are no others.
        """
        slates = self.sample.groupby("slate").is_random
        is_slate = slates.transform("size").between(2, LONGEST_SLATE)
        is_ranked = is_slate & (slates.transform("mean") < 1)
        return self.sample[is_ranked if is_ranked.any() else is_slate]

    @cached_property
    def judged(self) -> dict[str, ContextSlates]:
        """Return the slates of each context whose attention is known well enough, by context."""
        return {
            name: pages for name, pages in self.contexts() if examination_error(pages) <= MOST_ERROR
        }

    def contexts(self) -> Iterator[tuple[str, ContextSlates]]:
        """Yield each context's name, with its slates and its curve.

        Contexts with no curve of their own share that of all contexts, under an empty name.
        """
        usable_curves = self.curves.dropna(subset=list(EVIDENCE)).fillna({"context": ""})
        curves = dict(list(usable_curves.sort_values("position").groupby("context")))
        context = self.rows.context.astype(object)
        for name, rows in self.rows.groupby(context.where(context.isin(list(curves)), "")):
            if name in curves:
                place = curves[name].position.iloc[:-1].searchsorted(rows.position)
                yield name, ContextSlates(rows.assign(place=place), curves[name])

    def reordered(self, order: str = "score") -> dict[str, pd.DataFrame]:
        """Estimate the clicks of each judged context if its slates were sorted by column `order`.

        `reordering.totals` adds up the result.
        """
        return {name: pages.reordered(pages.rows[order]) for name, pages in self.judged.items()}

    @cached_property
    def in_model_order(self) -> dict[str, pd.DataFrame]:
        return self.reordered()

    @cached_property
    def fault(self) -> str | None:
        """Return the reason why no lift can be given for the slates as a whole, or None."""
        if self.rows.empty:
            return NO_SLATES
        if self.judged_rows < LEAST_JUDGED * len(self.rows):
            return f"the log cannot tell attention from the ranker's skill. {self.advice()}"
        return None

    @property
    def judged_rows(self) -> int:
        return sum(len(pages.rows) for pages in self.judged.values())

    def estimates(self, where: pd.Series | None = None) -> dict[str, Estimate]:
        """Estimate the click rate in the model's order, `ips`, and its `lift` over the logged rate.

        They cover all the judged rows, or only those for which `where` is true.
        """
        parts = self.in_model_order
        if where is not None:
            parts = {name: rows[where[rows.index]] for name, rows in parts.items()}
        if (where is None and self.fault) or not any(map(len, parts.values())):
            fault = self.fault or f"attention is not known well enough here. {self.advice()}"
            return dict.fromkeys(["ips", "lift"], Estimate(None, note=fault))
        sums = totals(parts)
        return summary(sums, ["ips"], self.basis(), small_sample_fault(sums))

    def estimates_by_slice(self, contexts: Collection[str]) -> dict[str, dict[str, Estimate]]:
        """Return the estimates for all slates, for each of the `KINDS` and for each of `contexts`.

        The keys are the slices' names. A kind or a context that has no rows is left out.
        """
        parts = {kind: self.rows[kind] for kind in KINDS}
        parts |= {CONTEXT_PREFIX + name: self.rows.context == name for name in contexts}
        by_slice = {
            f"{SLICE}/{n}": self.estimates(where) for n, where in parts.items() if where.any()
        }
        return {SLICE: self.estimates()} | by_slice

    @cached_property
    def is_measured(self) -> bool:
        """Return whether the attention is estimated mostly from rows shown in random order."""
        shares = (p.attention.random_share[p.rows.place].sum() for p in self.judged.values())
        return sum(shares) > 0.6 * self.judged_rows

    def basis(self) -> str:
        """Return a note on where the attention comes from, and on which rows are left out."""
        source = "random orders" if self.is_measured else "items that users saw again"
        ranked = self.sample[~self.sample.is_random]
        left_out = {
            "in no known slate": ranked.slate.isna().mean(),
            "in contexts whose attention is unknown": 1 - self.judged_rows / len(self.rows),
        }
        exclusions = (
            f"; without the {s:.0%} of rows {why}" for why, s in left_out.items() if s >= 0.005
        )
        return f"attention estimated from {source}{''.join(exclusions)}"

    def advice(self) -> str:
        """Return a sentence on what share of requests to shuffle, and for how many days.

        That much would bring the standard error of attention down to `SETTLING_ERROR`.
        """
        by_position = self.rows.groupby("position").label.agg(["size", "sum"])
        depth, clicks = log_depth(len(by_position)), by_position["sum"] + 0.5
        spread = np.cov(depth, aweights=clicks, ddof=0)
        needed = (np.average(depth, weights=by_position["size"]) / SETTLING_ERROR) ** 2 / spread
        daily = clicks.sum() * self.rows.stands_for.iloc[0] / self.rows.event_date.nunique()
        days = math.ceil(needed / daily / SHUFFLED_SHARE)
        how = "in random order, marked with log.shuffled"
        if days <= self.settings.window_days:
            return (
                f"To settle it, show 1% of requests {how}, for about {days} day{'s' * (days > 1)}"
            )
        days = max(min(PATIENCE_DAYS, self.settings.window_days), math.ceil(needed / daily))
        share = math.ceil(100 * needed / daily / days)
        return f"To settle it, show {share}% of requests {how}, for about {days} days"

    def crowding(self) -> str | None:
        """Return a reason not to estimate the lift of the lists, or None if there is none.

        That estimate takes rows one by one, which is wrong if a click often stops people from
        reading the rows below it.
        """
        if self.rows.empty:
            return None
        leaving = leaving_share(self.rows.assign(place=self.rows.position))
        clicks = self.rows.label.sum() / self.rows.slate.nunique()
        if leaving.value > 2 * leaving.error and leaving.value * clicks > MOST_CROWDING:
            return (
                f"{leaving.value:.0%} of people stop reading after a click, so better items would "
                "take clicks from each other. An A/B test would settle it"
            )
        return None


def examination_error(pages: ContextSlates) -> float:
    """Return the standard error of the logarithm of examination, averaged over a context's rows."""
    return float(attention(pages.curves).sampling_error[pages.rows.place].mean())
