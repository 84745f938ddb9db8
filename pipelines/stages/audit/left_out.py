"""The days that nothing learns from: the broken ones, and those named in `log.exclude_days`.

The statistics stage judges the days of its window and records its verdicts in `runs`, where the
later stages look them up.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import Record
from pipelines.io.names import CONTEXT, optional
from pipelines.runtime.console import say
from pipelines.runtime.days import span
from pipelines.stages.audit.labels import Total, broken_days
from pipelines.stages.ingest.events import label_settled_on
from pipelines.stages.ingest.floods import flooding_users, with_flood_marked
from pipelines.stages.stats.items import lookback
from pipelines.stages.stats.settings import Stats

BY_HAND = "it is in log.exclude_days"
MAX_CONTEXTS = 256  # contexts are hashed into this many buckets, to limit what the driver gets


def left_out_days(
    read_days: Callable[[str, Collection[date]], DataFrame], config: Config, days: Collection[date]
) -> dict[date, str]:
    """Return the days among `days` that are left out, each with its reason.

    They are judged from the table `events`, as the night after the last of them would judge them.
    `read_days` opens some days of a table.
    """
    reasons = dict.fromkeys(config.log.exclude_days, BY_HAND)
    if days:
        as_of = max(days) + timedelta(1)
        window = span(as_of, -max(lookback(config.stats), (as_of - min(days)).days), -1)
        events = read_days("events", window)
        events = with_flood_marked(events, flooding_users(events)).where("NOT _is_flood")
        reasons |= judged(daily_totals(events), window, config)
    return {day: reasons[day] for day in sorted(days) if day in reasons}


def daily_totals(events: DataFrame) -> list[Total]:
    """Collect the events' rows and clicks by day, `uniform`, context and the label's delay.

    Contexts are hashed into `MAX_CONTEXTS` buckets, and those in one bucket share a total.
    """
    context, wait = optional(events, CONTEXT), F.datediff(label_settled_on(), "event_date")
    bucket = F.pmod(F.xxhash64(context), F.lit(MAX_CONTEXTS))
    contexts = events.groupBy("event_date", "uniform", bucket.alias("bucket"), wait.alias("wait"))
    totals = contexts.agg(F.min(context), F.count("*"), F.sum("label")).collect()
    # All of a day's totals in one bucket take the same context name, whatever their wait.
    names: dict[tuple[date, int], str] = {}
    for day, _, number, _, name, _, _ in sorted(totals, key=lambda row: row[4] or ""):
        names.setdefault((day, number), name)
    return [
        Total(day, uniform, names[day, number], wait, rows, clicks)
        for day, uniform, number, wait, _, rows, clicks in totals
    ]


def judged(totals: Iterable[Total], window: Sequence[date], config: Config) -> dict[date, str]:
    """Return the days of `window` that are left out, by what was known when its last day ended."""
    by_hand = {day: BY_HAND for day in window if day in config.log.exclude_days}
    if not config.log.time:
        return by_hand
    others = set(window) - by_hand.keys()
    as_of = max(window) + timedelta(1)
    broken = broken_days([total for total in totals if total.day in others], as_of, config.stats)
    return dict(sorted((broken | by_hand).items()))


def recorded_left_out(
    stats: Mapping[date, Record], day: date, window_days: int, settings: Stats
) -> dict[date, str]:
    """Return the left-out days among the `window_days` before `day`, each with its reason.

    They are read from `stats`, the records of the statistics stage. A day too old for the
    statistics of `day` keeps the verdict of the last ones that covered it.
    """
    reasons, reach = {}, timedelta(lookback(settings))
    for earlier in span(day, -window_days, -1):
        record = stats.get(min(day, earlier + reach))
        if record and (reason := record.details["left_out"].get(str(earlier))):
            reasons[earlier] = reason
    return reasons


def group_by_left_out_days(
    left_out: Mapping[date, Collection[date]], window_days: int
) -> list[tuple[list[date], set[date]]]:
    """Group the days so that one set of left-out days is right for the windows of a whole group.

    `left_out` maps each day to the days that are left out of its window. Return each group's days
    with their shared set. There is more than one group only where a verdict has changed.
    """
    groups: list[tuple[list[date], set[date]]] = []
    for day in sorted(left_out):
        left_out_for_day = set(left_out[day])
        if groups:
            days, shared = groups[-1]
            overlap = {other for other in span(day, -window_days, -1) if other < days[-1]}
            if left_out_for_day & overlap == shared & overlap:
                days.append(day)
                shared |= left_out_for_day
                continue
        groups.append(([day], left_out_for_day))
    return groups


def print_left_out(left_out: Mapping[date, str], of: str) -> None:
    """Print why each day is left out of what `of` names. Only a broken day is a warning."""
    for day, reason in sorted(left_out.items()):
        level = "info" if reason == BY_HAND else "warning"
        say(f"{day} is left out of {of}: {reason}", level, dates=[day])
