"""Duplicates, clicks and their limits, each on a few rows."""

from datetime import UTC, datetime, timedelta

import pytest
from pyspark.sql import functions as F

from pipelines.runtime.errors import DibError
from pipelines.stages.ingest import limits
from pipelines.stages.ingest.attribution import attribute
from pipelines.stages.ingest.duplicates import resolution
from pipelines.stages.ingest.limits import Counts
from pipelines.stages.ingest.parts import Part
from pipelines.stages.ingest.position_bases import check_position_bases
from pipelines.stages.ingest.settings import Clicks
from tests.pipeline.logs import DAY, make_config


def part(rows, finer=(0, 0, 0), **facts):
    plain = {"side": "", "file": "a.csv", "day": DAY, "bad": 0, "example": None, "content": 0}
    units = dict(zip(("minute", "second", "millisecond"), finer, strict=True))
    return Part(rows=rows, timed=True, finer=units, **(plain | {"last": 86_400} | facts))


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([part(500, anonymous=500)], (False, False)),
        ([part(500, (1, 1, 0), anonymous=500)], (False, False)),
        ([part(500, (490, 0, 0), anonymous=500)], (True, True)),
        ([part(50_000, (49_000, 0, 0), anonymous=50_000)], (True, False)),
        ([part(50_000, (50_000, 49_950, 0), anonymous=50_000)], (True, True)),
        ([part(500, (490, 0, 0)), part(100)], (False, True)),
    ],
    ids=[
        "minutes",
        "one stray",
        "quiet seconds",
        "busy seconds",
        "milliseconds",
        "one coarse file",
    ],
)
def test_which_times_are_fine_enough_to_tell_a_duplicate(parts, expected):
    assert resolution(parts) == expected


def test_a_click_goes_to_the_impression_before_it_or_within_a_clocks_error_after(spark):
    cases = {  # the seconds of the impressions and of the clicks, the labels, and unmatched clicks
        "slow clock": ([10], [8], [1], 0),
        "too early": ([200], [0], [0], 1),
        "too late": ([0], [3601], [0], 1),
        "twice": ([0], [5, 6], [1], 0),
        "came back": ([0, 33], [30], [1, 0], 0),
        "an earlier visit": ([0, 3000], [2998], [0, 1], 0),
        "one each": ([0, 3000], [4, 2998], [1, 1], 0),
        "never shown": ([], [0], [], 1),
        None: ([0], [1], [0], 1),
    }
    start = datetime(2026, 3, 4, tzinfo=UTC)

    def frame(side):
        rows = [([k], DAY, start + timedelta(0, s)) for k, c in cases.items() for s in c[side]]
        return spark.createDataFrame(
            rows, "_key array<string>, event_date date, event_time timestamp"
        )

    shown = frame(0).withColumns({"event_id": F.lit("e"), "_is_duplicate": F.lit(False)})
    rows = attribute(shown, frame(1), Clicks(path="c", window_hours=1)).sort("event_time").collect()
    for key, (_, _, labels, unmatched) in cases.items():
        own = [row for row in rows if row["_key"] == [key]]
        assert [row.label for row in own if not row["_is_click"]] == labels, key
        assert sum(row["_is_click"] and not row["_is_matched"] for row in own) == unmatched, key
    assert all(r.click_time >= r.event_time for r in rows if r.label and not r["_is_click"])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (Counts(rows=200, duplicates=100), None),
        (Counts(rows=300, duplicates=200), "log.max_duplicate_share"),
        (Counts(rows=200, duplicates=100, other_rows=100), "make it log.request"),
        (Counts(rows=1000, duplicates=20, lost_clicks=20), "log.where"),
        (Counts(clicks=100, unmatched=20), None),
        (Counts(clicks=100, unmatched=21), "log.clicks.max_unmatched_share"),
        (Counts(clicks=4, unmatched=4), None),
    ],
)
def test_the_limits_on_duplicates_and_unmatched_clicks(tmp_path, counts, message):
    log = make_config(tmp_path, {"id": "id", "label": None, "clicks": {"path": "c"}}).log
    found = None
    try:
        limits.refuse_duplicates(counts, log, "today")
        limits.refuse_unmatched(counts, log, "today")
    except DibError as error:
        found = str(error)
    assert message in found if message else found is None


def test_bad_rows_within_the_limit_are_refused_if_they_are_many_of_the_clicks():
    limits.refuse_bad_days([[part(1000, bad=40, clicks=95, bad_clicks=6)]], 0.05)
    with pytest.raises(DibError, match="20 of 100 rows on 2026-03-04"):
        limits.refuse_bad_days([[part(1000, bad=20, clicks=80, bad_clicks=20)]], 0.05)


def test_surfaces_that_count_positions_from_0_and_from_1_need_a_context(spark):
    rows = spark.range(0, 1200, 1, 1).selectExpr(
        "if(id < 600, 'home', 'search') AS surface",
        "string(id % 7) AS colour",
        "id % 3 + int(id >= 600) AS position",
    )
    with pytest.raises(DibError, match=r"0 where surface is 'home'.*add surface to log\.context"):
        list(check_position_bases(rows, ["colour", "surface"]))
    assert "only 200 have position 0" in next(check_position_bases(rows, []))
    assert not list(
        check_position_bases(rows.withColumn("dib__context", F.col("surface")), ["surface"])
    )
