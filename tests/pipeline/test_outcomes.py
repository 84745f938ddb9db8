"""Reading outcomes, matching them to impressions, and allowing for those still to come."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality

from pipelines.io.names import stored
from pipelines.runtime.errors import DibError
from pipelines.stages.features.declared import declared_fields
from pipelines.stages.outcomes.arrivals import arrivals_of, arrived_shares
from pipelines.stages.outcomes.logs import attributed
from pipelines.stages.outcomes.settings import Outcome, OutcomeLog
from pipelines.stages.outcomes.values import WEIGHT, Columns, with_values
from tests.pipeline.logs import DAY, make_config


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        ({"Buy now": {"value": "x"}}, "is no name for an outcome"),
        ({"buy": {"value": "x", "after": "clik"}}, "did you mean 'click'"),
        ({"a": {"value": "x", "after": "b"}, "b": {"value": "y", "after": "a"}}, "after itself"),
        ({"a": {"value": "x", "kind": "amount"}, "b": {"value": "y", "after": "a"}}, "no flag"),
        ({"buy": {}}, "needs a `value`"),
        ({"buy": {"valeu": "x"}}, "did you mean 'value'"),
        ({"buy": {"log": {"path": "o", "window": 3}}}, "did you mean 'window_hours'"),
        ({"buy": {"value": "price > 0"}}, "price gives outcomes.buy"),
    ],
)
def test_a_wrong_outcome_is_named(tmp_path, outcomes, message):
    with pytest.raises(DibError, match=message):
        declared_fields(make_config(tmp_path, outcomes=outcomes, fields={"numeric": ["price"]}))


def test_values_are_read_as_people_write_them_and_only_those_that_matter_are_kept(spark):
    names = ["event_id", "label", "bought", "amount_paid", "rate"]
    rows = [("a", 1, "Yes", "1.234,5", "2"), ("b", 0, "2", "", "1"), ("c", 1, None, "-3", "0")]
    outcomes = {
        "buy": Outcome(value="Bought", after="click"),
        "paid": Outcome(value="Amount Paid", after="buy", kind="amount"),
        "large": Outcome(value="`Amount Paid` > 1000 OR added_later = 'x'"),
        WEIGHT: Outcome(value="-rate + 2 * (1 + is_void)", kind="amount"),
    }
    columns = Columns("log", {*names, "added_later", "is_void"}, stored)
    found = with_values(
        spark.createDataFrame(rows, names).selectExpr("*", "'false' AS is_void"), outcomes, columns
    ).drop("text")
    expected = [
        *[("a", "buy", 1.0, False), ("a", "paid", 1234.5, False), ("a", "large", 1.0, False)],
        *[("a", WEIGHT, 0.0, False), ("b", "buy", 1.0, True)],
        *[("c", "paid", None, True), ("c", WEIGHT, 2.0, False)],
    ]
    assert_df_equality(found, spark.createDataFrame(expected, found.schema), ignore_row_order=True)


def test_watch_time_is_judged_among_videos_of_its_length(spark):
    rows = [
        (DAY, f"{n} {share}", str(n), str(n * share)) for n in (10, 900) for share in (0, 0.5, 1)
    ]
    frame = spark.createDataFrame(rows, ["event_date", "event_id", "length", "played"])
    watch = {"watch": Outcome(value="played", kind="amount", adjusted_for="length")}
    found = with_values(frame, watch, Columns("log", frame.columns, stored)).collect()
    expected = {"10 0.5": 0.5, "10 1": 1, "900 0.5": 0.5, "900 1": 1}
    assert {row.event_id: row.value for row in found} == expected


def test_an_order_goes_to_the_latest_impression_within_the_window(spark):
    start = datetime.fromisoformat("2026-03-01T00:00Z")
    shown = [("old", 0, "k"), ("new", 30, "k"), ("later", 90, "k"), ("other", 31, "j")]
    impressions = spark.createDataFrame(
        [(start.date(), name, start + timedelta(hours=hour), [key]) for name, hour, key in shown],
        ["event_date", "event_id", "event_time", "_key"],
    ).selectExpr("*", "event_time AS _since")
    times = [start + timedelta(hours=hour) for hour in (-1, 29, 30, 77, 79)]
    orders = spark.createDataFrame(
        [(time, time.timestamp(), ["k"]) for time in times], ["event_time", "_latest", "_key"]
    )
    found = attributed(orders, impressions, OutcomeLog(path="o", window_hours=48)).orderBy(
        "_latest"
    )
    assert [row.event_id for row in found.collect()] == [None, "old", "new", "new", None]


def test_the_curve_of_delays_allows_for_those_that_cannot_have_been_seen():
    rng = np.random.default_rng(0)
    age, delay = rng.integers(200, size=50_000), rng.geometric(1 / 40, 50_000).clip(max=168) - 1
    is_seen = delay <= age
    shares = arrived_shares(age[is_seen], delay[is_seen], np.ones(is_seen.sum()))
    truth, naive = (np.bincount(seen).cumsum() / len(seen) for seen in (delay, delay[is_seen]))
    assert np.abs(shares - truth).max() < 0.015 < 0.08 < np.abs(naive - truth).max()


def test_days_before_the_first_outcome_and_dead_days_are_not_taken_for_zeros():
    days = [date(2026, 3, n) for n in range(1, 7)]
    rows = dict(zip(days, [1000, 1000, 1000, 1000, 10, 1000], strict=True))
    logged = [days[1], days[3], days[5]]
    cells = pd.DataFrame({"shown_date": logged, "first_day": logged, "events": 20})
    found = arrivals_of(cells.assign(value=100.0, squares=700.0), rows, is_late=False)
    assert found.days == [days[1], *days[3:]]
    assert found.totals == pytest.approx((300 / 3010, 7))
    assert arrivals_of(cells, {days[0]: 5}, is_late=False) is None
