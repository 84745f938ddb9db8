"""Checks what ingest would leave out of a sample of the log, against the limits of a real run."""

from collections.abc import Mapping
from datetime import date

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from pipelines.io.names import EVENT_COLUMNS, OPTIONAL_COLUMNS
from pipelines.io.sources.table import FILE
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest import limits
from pipelines.stages.ingest.duplicates import resolution
from pipelines.stages.ingest.parsing import CLICKS, IMPRESSIONS
from pipelines.stages.ingest.parts import Part, summary
from pipelines.stages.ingest.position_bases import check_position_bases
from pipelines.stages.ingest.settings import Log
from pipelines.stages.ingest.stage import marked_rows
from pipelines.tools.onboarding.findings import Findings

WHERE = "that were read"
VIEW_SECONDS, MAX_SHARE_AFTER_VIEW, MIN_CLICKS = 3600, 0.9, 20


def check_dropped_rows(
    rows: Mapping[str, DataFrame], is_whole: bool, log: Log, findings: Findings
) -> DataFrame:
    """Report bad clicks, duplicates and unmatched clicks, and return the events that remain.

    `rows` has the parsed rows of the log of impressions, and of the log of clicks if there is one.
    If `is_whole`, they are all of the logs' rows, and each day is also checked by itself.
    """
    by_day: dict[date, list[Part]] = {}
    groups = rows[IMPRESSIONS].groupBy(F.col(FILE).alias("file"), F.col("event_date").alias("day"))
    for row in groups.agg(*summary()).dropna(subset="day").collect():
        by_day.setdefault(row.day, []).append(Part(side=IMPRESSIONS, **row.asDict()))
    good = {log_name: parsed.where("_reason IS NULL") for log_name, parsed in rows.items()}
    resolutions = {day: resolution(parts) for day, parts in by_day.items()}
    marked = marked_rows(good[IMPRESSIONS], good.get(CLICKS), log, resolutions).localCheckpoint()
    counts = limits.count_by_day(marked)
    total = limits.Counts(*map(sum, zip(*counts.values(), strict=True)))
    included_days = {
        day: day_counts for day, day_counts in sorted(counts.items()) if day not in log.exclude_days
    }

    if parts := [part for day_parts in by_day.values() for part in day_parts]:
        with findings.of("clicks among the bad rows") as remarks:
            remarks.append(f"{sum(part.bad_clicks for part in parts):,}")
            limits.refuse_bad_clicks(parts, WHERE, log.max_rejected_share)
    with findings.of("duplicates") as remarks:
        remarks.append(f"{total.duplicates:,} of {total.rows:,} rows")
        if total.repeats_kept:
            remarks.append(f"and {total.repeats_kept:,} equal rows kept, since times are coarse")
        limits.refuse_duplicates(total, log, WHERE)
        for day, day_counts in included_days.items() if is_whole else ():
            limits.refuse_duplicates(day_counts, log, f"on {day}")
    if CLICKS in good and is_whole:
        with findings.of("unmatched clicks") as remarks:
            remarks.append(f"{total.unmatched:,} of {total.clicks:,}")
            limits.refuse_unmatched(total, log, WHERE, is_first_day=True)
            for day in included_days.keys() & resolutions.keys():
                limits.refuse_unmatched(
                    included_days[day], log, f"on {day}", day == min(resolutions)
                )
    elif CLICKS in good:
        compare_keys(good[IMPRESSIONS], good[CLICKS], log, findings)
    return marked.where("NOT _is_click AND NOT _is_duplicate")


def compare_keys(impressions: DataFrame, clicks: DataFrame, log: Log, findings: Findings) -> None:
    """Report whether the sampled clicks have the keys of sampled impressions.

    Samples of two large logs need not overlap, so finding no match only gives advice. Keys that
    match only when letter case is ignored prove a problem.
    """
    assert log.clicks
    lowered = F.transform("_key", F.lower).alias("lowered")
    shown = impressions.groupBy(lowered).agg(F.collect_set("_key").alias("spellings"))
    both = clicks.select("_key", lowered).join(shown, "lowered", "inner")
    is_same = F.array_contains("spellings", F.col("_key"))
    matched, exact = both.agg(F.count("*"), F.count_if(is_same)).collect()[0]
    if matched - exact > max(limits.FEW, log.clicks.max_unmatched_share * matched):
        findings.problem(
            "unmatched clicks",
            f"{matched - exact:,} of {matched:,} clicks {WHERE} have their impression's key in "
            "another letter case; use lower() in log.clicks.key",
        )
    elif exact:
        findings.tell(
            f"ok       unmatched clicks: {exact:,} sampled clicks match; a run counts all"
        )
    else:
        findings.advise(
            "unmatched clicks",
            "no sampled click has the key of a sampled impression; check log.clicks.key",
        )


def refuse_mixed_stream(events: DataFrame, log: Log) -> None:
    """Refuse a label such as `type = 'click'` if nearly every click follows a non-click of the
    same user and item: they are then one impression's two rows."""
    if not (log.label and "'" in log.label and log.time):
        return
    timeline = Window.partitionBy("user_id", "item_id").orderBy("event_time", "label")
    seconds = F.unix_seconds("event_time")
    viewed = F.last(F.when(F.col("label") == 0, seconds), ignorenulls=True).over(timeline)
    clicks = events.withColumn("_waited", seconds - viewed).where(
        "label = 1 AND user_id IS NOT NULL"
    )
    counts = clicks.agg(F.count("*"), F.count_if(F.col("_waited") <= VIEW_SECONDS))
    total, after_view = counts.collect()[0]
    if total >= MIN_CLICKS and after_view > MAX_SHARE_AFTER_VIEW * total:
        raise DibError(
            f"{after_view:,} of {total:,} clicks follow a row of the same user and item, which "
            "would count as a non-click. In place of log.label, choose the views with log.where, "
            f'and set `clicks: {{path: <the same>, where: "{log.label}"}}`'
        )


def check_positions(events: DataFrame, findings: Findings) -> None:
    """Refuse, or warn of, a log in which some rows count positions from 0 and others from 1."""
    event_columns = {*EVENT_COLUMNS, *OPTIONAL_COLUMNS}
    columns = [name for name in events.columns if name[0] != "_" and name not in event_columns]
    for warning in check_position_bases(events, columns):
        findings.advise("attention", warning)
