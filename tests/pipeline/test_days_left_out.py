"""Which days and which users nothing learns from."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, REQUEST
from pipelines.runtime.days import span
from pipelines.stages.audit.labels import Total, broken_days
from pipelines.stages.audit.left_out import BY_HAND, daily_totals, group_by_left_out_days, judged
from pipelines.stages.ingest.floods import flooding_users, with_flood_marked
from pipelines.stages.stats.items import item_stats
from pipelines.stages.stats.settings import Stats
from tests.pipeline.logs import DAY, make_config


def totals(rates, rows=10_000, uniform=False, context=None):
    """One day for each rate, the last being the day before DAY."""
    rng, days = np.random.default_rng(0), span(DAY, -len(rates), -1)
    sizes = np.broadcast_to(rows, len(rates)).tolist()
    return [
        Total(day, uniform, context, 0, size, int(rng.binomial(size, rate)))
        for day, size, rate in zip(days, sizes, rates, strict=True)
    ]


def ages(found, **settings):
    return sorted((DAY - day).days for day in broken_days(found, DAY, Stats(**settings)))


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ([0.1] * 5 + [0, 0], [1, 2]),
        ([0, 0, 0.1], [2, 3]),
        ([0.01, 0.01, 0.1, 0.1], [3, 4]),
        ([0.1] * 6 + [0.05], [1]),
        ([0.1] * 3 + [1, 0.1, 0.9], [1, 3]),
        ([0.7] * 3 + [1], [1]),
        ([0.1] * 8 + [0] * 20, list(range(1, 21))),
        ([0.1] * 21 + [0.02] * 7, list(range(1, 8))),
        ([0, 0], [1, 2]),
    ],
    ids=[
        *("outage", "at the start", "half of the days", "half of a day", "all clicks or inverted"),
        *("all likes", "long outage", "a week of loss", "no click at all"),
    ],
)
def test_a_day_whose_click_rate_collapses_or_surges_is_broken(rates, expected):
    assert ages(totals(rates)) == expected


@pytest.mark.parametrize(
    "found",
    [
        totals([0.1, 0.12, 0.08, 0.11, 0.07]),
        totals([0.1] * 12 + [0.03] * 16),
        totals([0.1, 0.1, 0.1, 0.1, 0.1, 0.04, 0.04] * 4),
        totals([0.1] * 28, rows=[9000, 9000, 9000, 9000, 9000, 900, 900] * 4),
        totals([0.002] * 28, rows=500),
        totals([1] * 5),
        totals([0.4] * 5, rows=[9000] * 4 + [0]) + totals([0.1] * 5, [500] * 4 + [9000], True),
        totals([0.1] * 5, context="home") + totals([0.01], 30_000, context="footer"),
    ],
    ids=[
        *("ordinary change", "lasting change", "weekend rate", "weekend volume", "rare clicks"),
        *("clicks alone", "a day of uniform rows", "a new context"),
    ],
)
def test_an_ordinary_log_has_no_broken_day(found):
    assert ages(found) == []


def test_a_collapse_in_volume_or_in_one_context_is_named():
    (reason,) = broken_days(totals([0.1] * 4, [9000, 9000, 900, 9000]), DAY, Stats()).values()
    assert reason.startswith("it has 900 rows, and 9,000 is usual")
    found = totals([0.1] * 4, context="home") + totals([0.1] * 3 + [0], 4000, context="search")
    (reason,) = broken_days(found, DAY, Stats()).values()
    assert reason.startswith("its click rate in search is 0.00%")
    assert ages(found, min_click_share=0) == []


def test_a_day_whose_clicks_are_still_to_come_is_not_broken():
    timely = totals([0.02] * 5)
    late = [total._replace(wait=1, rows=800, clicks=800) for total in timely]
    assert ages(timely + late[:-1]) == ages(timely + late) == []
    assert ages(timely + late[:2] + late[3:]) == [3]


def test_a_day_excluded_by_hand_is_no_measure_for_the_others(tmp_path):
    window = span(DAY, -3, -1)
    config = make_config(tmp_path, {"exclude_days": [*window[:2], DAY]})
    assert judged(totals([0.5, 0.5, 0.1]), window, config) == dict.fromkeys(window[:2], BY_HAND)


@given(st.dictionaries(st.integers(0, 8), st.sets(st.integers(1, 3)), min_size=1))
def test_days_share_a_pass_only_if_they_leave_out_the_same_days(left_out_ages):
    left_out = {
        DAY + timedelta(n): {DAY + timedelta(n - age) for age in own}
        for n, own in left_out_ages.items()
    }
    groups = group_by_left_out_days(left_out, 3)
    shared = {day: skipped & set(span(day, -3, -1)) for days, skipped in groups for day in days}
    assert shared == left_out
    assert (
        len(group_by_left_out_days({day: {DAY} & set(span(day, -3, -1)) for day in left_out}, 3))
        == 1
    )


def test_bots_that_click_are_left_out_and_keen_users_are_not(spark):
    senders = {(f"u{n}", "r"): (20, n % 5) for n in range(100)} | {
        ("keen", "r"): (60, 18),
        ("lucky", "r"): (3, 3),
        ("clicks all", "r"): (15, 15),
        ("clicks most", "r"): (100, 60),
        (None, "a bot's"): (10, 10),
        (None, "a person's"): (10, 3),
        (None, None): (300, 30),
    }
    log = pd.DataFrame(
        [(*who, int(n < clicks)) for who, (rows, clicks) in senders.items() for n in range(rows)],
        columns=["user_id", REQUEST, "label"],
    )
    rows = spark.createDataFrame(log.assign(event_id=log.index, event_date=DAY, uniform=False))
    rows = rows.withColumns({"click_time": F.lit(None).cast("timestamp"), CONTEXT: F.lit("home")})
    marked = with_flood_marked(rows, flooding_users(rows))
    bots = marked.where("_is_flood").groupBy(F.coalesce("user_id", REQUEST)).count()
    assert dict(bots.collect()) == {"clicks all": 15, "clicks most": 100, "a bot's": 10}
    assert daily_totals(marked.where("NOT _is_flood")) == [Total(DAY, False, "home", 0, 2373, 254)]


def test_popularity_steps_over_a_day_that_is_left_out(spark):
    clicks = [(2, "a"), (2, "a"), (2, "b"), (4, "b")]
    events = spark.createDataFrame(
        [(DAY - timedelta(age), item, 1, False, None) for age, item in clicks],
        "event_date date, item_id string, label int, uniform boolean, click_time timestamp",
    )
    found = item_stats(events, [DAY], Stats(), [DAY - timedelta(1), DAY - timedelta(3)])
    rows = found.orderBy("item_id").select("popularity", "popularity_forecast").collect()
    assert list(map(tuple, rows)) == [(1, 1), (0.5, 0.25)]
