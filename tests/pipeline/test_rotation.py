"""Which rows that a log has lost stay in the warehouse. No Spark."""

from datetime import date

import pandas as pd
import pytest

from pipelines.engine.ledger import Record
from pipelines.io.sources.file import File
from pipelines.stages.ingest.entries import Entry
from pipelines.stages.ingest.index import LogIndex
from pipelines.stages.ingest.parts import Part
from pipelines.stages.ingest.retention import event_days, sources_of
from pipelines.stages.outcomes.logs import OutcomeLogs
from tests.pipeline.logs import DAY, click_log, make_config

LOG = click_log(2000).assign(day=lambda rows: rows.time.dt.day, file="log")
HOURLY = LOG.assign(file=LOG.time.dt.strftime("%d-%H"))
BY_DEVICE = LOG.assign(
    file=LOG.day.astype(str) + (LOG.device == "phone").map({True: "p", False: ""})
)


def index_of(config, log, side="impressions"):
    entries = {}
    for file, rows in log.groupby("file"):
        parts = [
            Part(
                side=side,
                file=file,
                day=date(2026, 3, day),
                timed=False,
                rows=len(held),
                bad=0,
                example=None,
                content=sum(held.index),
                hours=[sum(held.time.dt.hour == hour) for hour in range(24)],
            )
            for day, held in rows.groupby("day")
        ]
        entries[f"{side}:{file}"] = Entry(stamp="", parts=parts)
    files = {side: [File(file, "csv", "") for file in set(log.file)]}
    return LogIndex(config, DAY, files, entries, {})


def kept_days(folder, before, after):
    config = make_config(folder)
    index = index_of(config, before)
    built = {
        day: Record(mark, 0, {}, None, {"sources": sources_of(index, day)._asdict()})
        for day, mark in event_days(index, {}, False)[0].items()
    }
    return sorted(day.day for day in event_days(index_of(config, after), built, False)[1])


@pytest.mark.parametrize("log", [LOG, HOURLY, BY_DEVICE], ids=["one file", "hourly", "by device"])
@pytest.mark.parametrize("is_renamed", [False, True])
def test_no_day_keeps_a_deleted_user(tmp_path, log, is_renamed):
    for user in range(0, 30, 6):
        after = log[log.user != user]
        assert kept_days(tmp_path, log, after.assign(file=after.file + "2" * is_renamed)) == []


@pytest.mark.parametrize("log", [LOG, HOURLY], ids=["one file", "hourly"])
@pytest.mark.parametrize(
    ("cut", "kept"), [("01 02:30", [1]), ("02 02:00", [1, 2]), ("02 20:10", [1, 2])]
)
def test_a_log_that_is_cut_by_age_loses_nothing(tmp_path, log, cut, kept):
    assert kept_days(tmp_path, log, log[log.time >= pd.Timestamp(f"2026-03-{cut}")]) == kept


def test_a_deletion_is_not_hidden_by_that_nights_rotation(tmp_path):
    assert kept_days(tmp_path, LOG, LOG.query("time >= '2026-03-02 03:00' and user != 3")) == [1]


def test_a_folder_that_is_kept_for_a_shorter_time_loses_nothing(tmp_path):
    assert kept_days(tmp_path, BY_DEVICE, BY_DEVICE.query("file not in ('1p', '2p')")) == [1, 2]


def test_rows_that_go_from_the_middle_of_the_log_are_deleted_however_many(tmp_path):
    assert kept_days(tmp_path, HOURLY, HOURLY.query("file != '03-12'")) == []
    assert kept_days(tmp_path, LOG, LOG.query("day != 3 or user < 5")) == []


def test_a_late_row_that_outlives_its_hour_does_not_make_a_cut_a_deletion(tmp_path):
    late = LOG[(LOG.day == 1) & (LOG.time.dt.hour == 5)].index[0]
    after = LOG[(LOG.time >= "2026-03-01 09:00") | (LOG.index == late)]
    assert kept_days(tmp_path, LOG, after) == [1]


def test_a_bot_that_tripled_a_day_goes_and_so_does_a_file_after_a_gap(tmp_path):
    day = LOG[LOG.day == 3]
    assert kept_days(tmp_path, pd.concat([LOG, day, day, day], ignore_index=True), LOG) == []
    gapped = HOURLY[HOURLY.day != 2]
    assert kept_days(tmp_path, gapped, gapped.query("file != '03-12'")) == []


@pytest.mark.parametrize(
    ("left", "is_kept"),
    [
        ("user != 3", False),
        ("time >= '2026-03-01 03:00'", True),
        ("file != '1p'", True),
        ("day > 1", True),
    ],
)
def test_an_outcomes_own_log_is_judged_alike(tmp_path, left, is_kept):
    config, first = make_config(tmp_path), date(2026, 3, 1)
    before, after = (
        OutcomeLogs({"order": index_of(config, log, "clicks")})
        for log in (BY_DEVICE, BY_DEVICE.query(left))
    )
    record = Record("", 0, {}, None, {"sources": before.contents({}, first)})
    assert after.is_rotated("order", first, record) == is_kept
