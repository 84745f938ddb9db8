"""Logs that change between runs of the ingest stage."""

import pytest

from pipelines import nightly
from pipelines.runtime.errors import DibError
from tests.pipeline.logs import DAY, make_config, table, versions
from tests.pipeline.test_ingest import ingest

pytestmark = pytest.mark.usefixtures("spark")


def test_clicks_cross_midnight_and_late_ones_restate_their_day(tmp_path):
    (tmp_path / "clicks").mkdir()
    (tmp_path / "clicks/1.csv").write_text("""item,user,at
a,u,2026-03-04 00:10:00
a,u,2026-03-04 00:11:00
b,u,2026-03-04 02:00:01
c,u,2026-03-04 00:30:00
d,u,2026-03-04 08:55:00
e,someone else,2026-03-04 23:56:00
""")
    impressions = """user,item,time
u,a,2026-03-03 23:50:00
u,c,2026-03-03 23:55:00
u,b,2026-03-04 00:00:00
u,c,2026-03-04 00:05:00
u,d,2026-03-04 09:00:00
u,e,2026-03-04 23:55:00
"""
    log = {"label": None, "clicks": {"path": "clicks", "time": "at", "window_hours": 2}}
    assert list(ingest(tmp_path, impressions, log).label) == [1, 0, 0, 1, 0, 0]
    (tmp_path / "clicks/2.csv").write_text("item,user,at\ne,u,2026-03-05 00:01:00\n")
    assert list(ingest(tmp_path, None, log).label) == [1, 0, 0, 1, 0, 1]
    latest = table(tmp_path, "runs", "recorded_at").query("event_date == @DAY").iloc[-1]
    assert list(latest[["clicks_in", "clicks_rejected", "clicks_unmatched"]]) == [6, 0, 3]


def test_too_many_bad_rows_fail_and_rotated_files_lose_nothing(tmp_path):
    logs, header = tmp_path / "logs", "user,item,click,time\n"
    logs.mkdir()
    (logs / "1.csv").write_text(header + "u,a,1,2026-03-02 10:00\nu,b,1,2026-03-03 01:00\n")
    (logs / "2.csv").write_text(header + "u,c,1,2026-03-03 10:00\nu,d,1,2026-03-04 10:00\n")
    assert list(ingest(tmp_path, None, {"path": "logs"}).item_id) == ["a", "b", "c", "d"]

    (logs / "1.csv").unlink()
    (logs / "3.csv").write_text(header + "u,e,maybe,2026-03-04 11:00\n")
    before = versions(tmp_path)
    with pytest.raises(
        DibError, match=r"1 of 2 rows on 2026-03-04 are bad.*3\.csv, click is 'maybe'"
    ):
        ingest(tmp_path, None, {"path": "logs"})
    assert versions(tmp_path) | {"runs": 0} == before | {"runs": 0}
    assert table(tmp_path, "runs", "recorded_at").status.iloc[-1] == "failed"

    (logs / "3.csv").write_text(header + "u,e,0,2026-03-04 11:00\n")
    assert list(ingest(tmp_path, None, {"path": "logs"}).item_id) == ["a", "b", "c", "d", "e"]


def test_columns_come_and_go_and_a_redelivery_may_land_in_another_folder(tmp_path):
    files = {
        "dt=1": b"user,item,click,time\nu,a,1,2026-03-04 10:00:05\n\\N,b,1,2026-03-04 11:00\n",
        "dt=2": b"user,item,click,time,slot,_slot\nu,a,1,2026-03-04 10:00:05,,\n"
        b"u,c,0,2026-03-04 12:00,2,cafe\n",
    }
    for folder, content in files.items():
        (tmp_path / "logs" / folder).mkdir(parents=True)
        (tmp_path / "logs" / folder / "part.csv").write_bytes(content)
    events = ingest(tmp_path, None, {"path": "logs", "position": "slot"})
    found = events[["user_id", "item_id", "position"]].fillna(-1).to_numpy().tolist()
    assert found == [["u", "a", -1], [-1, "b", -1], ["u", "c", 2]]
    with pytest.raises(DibError, match="has no column 'rank'"):
        ingest(tmp_path, None, {"path": "logs", "position": "rank"})


def test_a_date_that_could_be_swapped_asks_for_the_pattern(tmp_path):
    text = "user,item,click,time\nu,a,1,04/03/2026 10:00\n"
    with pytest.raises(DibError, match="set time_format"):
        ingest(tmp_path, text)
    assert not (tmp_path / "warehouse").exists()
    assert list(ingest(tmp_path, text, {"time_format": "dd/MM/yyyy HH:mm"}).event_date) == [DAY]
    with pytest.raises(DibError, match="a single day's rows by share, add --set"):
        nightly.run(make_config(tmp_path, {"time_format": "dd/MM/yyyy HH:mm"}), DAY)
