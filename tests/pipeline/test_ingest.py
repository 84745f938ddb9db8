from datetime import date

import pytest

from pipelines import nightly
from tests.pipeline.logs import DAY, make_config, table

pytestmark = pytest.mark.usefixtures("spark")


def ingest(folder, text, log=None, day=DAY, **sections):
    if text:
        (folder / "log.csv").write_text(text)
    nightly.run(make_config(folder, log, **sections), day, "ingest")
    return table(folder, "events", "event_time", "item_id")


def test_every_row_is_kept_a_duplicate_or_rejected(tmp_path):
    events = ingest(
        tmp_path,
        """user,item,click,time,p,note
u,a,1,2026-03-04 10:00:07,0.5,x
u,a,1,2026-03-04 10:00:07,0.5,x
u,a,1,2026-03-04 10:00:07,0.5,y
,b,0,2026-03-04 00:00:03,,
,b,0,2026-03-04 00:00:03,,
u,c,0,2026-03-03,1,no time of day
u,c,0,2026-03-03,1,no time of day
u,,0,2026-03-04 11:00:00,0.5,
u,d,2,2026-03-04 11:00:00,0.5,
u,e,0,2026-03-04 11:00:00,0,
u,f,0,2026-03-04 11:00:00,0.5,one,too many
u,g,0,yesterday,0.5,
""",
        {"propensity": "p", "max_rejected_share": 0.5},
    )
    assert list(events.item_id) == ["c", "c", "b", "a", "a"]
    assert events.event_id.is_unique
    rejected = table(tmp_path, "rejected", "reason")
    causes = [reason.split()[0] for reason in rejected.reason]
    assert causes == ["item", "label", "malformed:", "propensity", "time"]
    assert set(rejected.file) == {str(tmp_path / "log.csv")}
    assert "too many" in rejected.raw[2] and "yesterday" in rejected.raw[4]
    counts = table(tmp_path, "runs")[["rows_in", "rows_out", "duplicates", "rejected"]]
    assert list(counts.sum()) == [12, 5, 2, 5]


def test_ids_decide_what_is_redelivered_and_days_follow_the_zone(tmp_path):
    # New York's 8 March 2026 has 23 hours, and its 2 November 2025 had 25.
    events = ingest(
        tmp_path,
        """id,user,item,click,time
1,u,a,1,2026-03-08T04:59:59Z
1,u,a,1,2026-03-08T05:00:01Z
2,u,b,0,2026-03-08T05:00:00Z
3,u,b,0,2026-03-08T05:00:00Z
4,u,c,0,2026-03-09T03:59:59Z
5,u,d,0,2026-03-09T04:00:00Z
6,u,e,0,2025-11-02T04:00:00Z
7,u,e,0,2025-11-03T04:59:59Z
8,u,e,0,2025-11-03T05:00:00Z
""",
        {"id": "id"},
        date(2026, 3, 8),
        timezone="America/New_York",
        stats={"window_days": 200},
    )
    days = {event.event_id: event.event_date.day for event in events.itertuples()}
    assert (days, len(events)) == ({"1": 7, "2": 8, "3": 8, "4": 8, "6": 2, "7": 2, "8": 3}, 7)
