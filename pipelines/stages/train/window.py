"""Choose the rows that a model learns from: those of its window whose labels can be trusted."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.io.frames import on_days
from pipelines.runtime.days import listed, stretches
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest.events import label_as_of
from pipelines.stages.ingest.floods import with_flood_marked
from pipelines.stages.train.continuing import Lineage
from pipelines.stages.train.field_reader import with_row_location
from pipelines.stages.train.split import is_used

NO_UNIFORM = "; check log.uniform, and for a log with no time set log.uniform_test_share below 1"
ARRIVED_SHARE = 0.95  # a row is settled once this share of clicks would have come
SETTLED_SHARE = 0.9  # a day may validate and calibrate if this share of its rows is settled


class NothingToLearnError(DibError):
    """The rows lack what training needs."""


def window_rows(
    features: DataFrame,
    flooders: pa.Table,
    day: date,
    built: Collection[date],
    left_out: Mapping[date, str],
    config: Config,
    learned: Lineage | None = None,
) -> tuple[DataFrame, pd.DataFrame]:
    """Return the training window's rows, and a table of totals by day.

    The rows have row locations, and are labelled as they were when `day` began. `_is_used` marks
    those to train or validate on, and the totals count only those. In the totals, a day
    `is_settled` if nearly all its clicks have had time to arrive.

    `built` are the days that `features` has, and `left_out` maps each day to skip to the reason.
    The rows of `flooders` are left out.
    If a model is continued, only the rows later than those that it has `learned` are used.
    """
    window = config.train.window(day)
    days = sorted(set(built).intersection(window) - left_out.keys())
    labelled = with_row_location(features, on_days(days)).withColumn("_label", label_as_of(day))
    rows = labelled.where(F.col("event_date") >= max(learned.days)) if learned else labelled
    rows = with_flood_marked(rows, flooders).withColumn("label", F.col("_label"))
    is_wanted, has_waited = is_used(config.train) & ~F.col("_is_flood"), F.lit(True)
    if config.log.clicks and days:
        # The new days alone would not show how slow a click can be.
        every_day = labelled.withColumn("label", F.col("_label"))
        has_waited = is_settled(every_day if learned else rows.where(is_wanted), days)
    if learned:
        is_wanted &= F.unix_micros("event_time") > learned.last_time
    rows = rows.withColumn("_is_used", is_wanted & has_waited)

    used = F.col("_is_used")
    totals = (
        rows.where(is_wanted)
        .groupBy("event_date")
        .agg(
            F.count_if(used).alias("rows"),
            F.count_if(used & (F.col("label") == 1)).alias("clicks"),
            F.count_if(used & F.col("uniform")).alias("uniform"),
            F.max(F.when(used, F.unix_micros("event_time"))).alias("last_time"),
            (F.count_if(used) >= SETTLED_SHARE * F.count("*")).alias("is_settled"),
        )
    )
    by_day = totals.where("rows > 0").toArrow().to_pandas().set_index("event_date").sort_index()
    check_labels(by_day, window, left_out, config)
    if not by_day.uniform.any():
        if config.train.uniform_training_share:
            raise NothingToLearnError(
                f"train.uniform_training_share leaves no row to train on{NO_UNIFORM}"
            )
        if config.train.method == "cause":
            raise NothingToLearnError(
                f"method cause learns from uniform rows, and there are none{NO_UNIFORM}"
            )
    return rows, by_day


def is_settled(rows: DataFrame, days: Sequence[date]) -> Column:
    """Return the condition that a row was shown long enough before the last known click for its own
    click to have come. A later row would count as a non-click only because it is recent.

    The wait is measured on the older half of `days`, whose slow clicks are in too. It counts back
    from the last click and not from midnight, since the click log may itself be delivered late.
    """
    shown, clicked = F.unix_seconds("event_time"), F.unix_seconds("click_time")
    is_older = F.col("event_date") <= days[(len(days) - 1) // 2]
    minutes = F.when(is_older, F.ceil(F.greatest(clicked - shown, F.lit(0)) / 60))
    wait, first, last = (
        rows.where("label = 1")
        .agg(60 * F.percentile(minutes, ARRIVED_SHARE), F.min(shown), F.max(clicked))
        .collect()[0]
    )
    if last is None:
        return F.lit(True)
    # However slow the clicks are, half of the time is left to learn from.
    return shown <= max(last - (wait or 0), (first + last) / 2)


def check_labels(
    by_day: pd.DataFrame, window: Sequence[date], left_out: Mapping[date, str], config: Config
) -> None:
    """Refuse a training window that has no click, and say which setting to check."""
    if by_day.clicks.any():
        return
    where, count = f"{config.log.origin} on {listed(window)}", by_day.rows.sum()
    setting = "log.clicks.key" if config.log.clicks else "log.label"
    if count:
        reason = f"all {count:,} rows have label 0; check {setting}"
    elif left_out:
        last = max(left_out)
        reason = f"{stretches(left_out)} is left out; of {last}, {left_out[last]}; check {setting}"
    else:
        reason = "all are uniform; check log.uniform"
    raise NothingToLearnError(f"nothing to learn from {where}: {reason}")
