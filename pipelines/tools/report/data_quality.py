"""The section on what became of the log's rows."""

import pandas as pd
from matplotlib.figure import Figure
from pyspark.sql import functions as F

from pipelines.engine.ledger import SUCCEEDED
from pipelines.io.frames import on_days
from pipelines.runtime.days import span
from pipelines.tools.report.section import Section
from pipelines.tools.report.subject import Subject

DAYS, REASONS = 7, 3
COUNTS = {"rows_in": "read", "rows_out": "kept", "duplicates": "duplicates", "rejected": "rejected"}


def data_quality(subject: Subject, unknown_values: Figure | None) -> Section | None:
    """Return the section on how many rows ingest read, kept and rejected in the last `DAYS` days.

    It also names the stages that failed, and shows the chart `unknown_values`. Return None if none
    of those days was ingested.
    """
    runs, days = subject.small("runs", DAYS), span(subject.day, 1 - DAYS, 0)
    runs = runs[(runs.stage == "ingest") & (runs.status == SUCCEEDED)]
    if runs.empty:
        return None
    latest = runs.sort_values("recorded_at").groupby("event_date")[list(COUNTS)].last()
    table = pd.DataFrame({COUNTS[name]: latest[name].map("{:,.0f}".format) for name in COUNTS})
    text = [
        f"{latest.rows_out.sum() / max(latest.rows_in.sum(), 1):.1%} of these days' rows were kept."
    ]
    if latest.rejected.any() and subject.warehouse.exists("rejected"):
        reasons = subject.warehouse.read("rejected").where(on_days(days)).groupBy("reason").count()
        common = reasons.orderBy(F.desc("count"), "reason").take(REASONS)
        text += [f"{count:,} were rejected: {reason}." for reason, count in common]
    failures = subject.ledger.errors.items()
    text += [f"{stage} of {day} failed: {why}." for (stage, day), why in failures if day in days]
    return Section(
        "Data quality", " ".join(text), unknown_values, table.rename_axis("day").reset_index()
    )
