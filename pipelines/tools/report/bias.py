"""A few figures that say how biased the log is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from pipelines.tools.report.exposure import long_tail_shares
from pipelines.tools.report.subject import Subject


def bias(subject: Subject) -> Iterator[tuple[str, str]]:
    """Yield the report's figures on bias, each as a formatted number and its caption."""
    for context, curve in subject.main_curves.items():
        yield from attention_figure(curve, f" in {context}" if context else "")
    if not subject.items.empty:
        items, impressions, _ = long_tail_shares(subject.items)
        share = np.interp(0.1, items, impressions)
        yield f"{share:.0%}", "of impressions go to the most shown tenth of the items"
    if subject.record is not None and (power := subject.record.get("conformity") or 0) > 0:
        yield f"{2**power - 1:+.0%}", "more clicks come from an item being twice as popular"


def attention_figure(curve: pd.DataFrame, where: str) -> Iterator[tuple[str, str]]:
    """Yield the attention at the last position that is often shown, relative to the first one's.

    The figure is the range that the log cannot rule out, or one number if there is no range.
    `where` names the context at the end of the caption.
    """
    often_shown = curve[curve.impressions >= curve.impressions.max() / 100]
    for position, row in often_shown.iloc[1:].tail(1).iterrows():
        ends = row.examination_low, row.examination_high
        share = f"{row.examination:.0%}" if pd.isna(ends[0]) else "{:.0%} to {:.0%}".format(*ends)
        first = curve.index[0]
        yield share, f"of the attention at position {first} reaches position {position}{where}"
