"""The features stage in whole runs, against counts made with pandas."""

from datetime import timedelta

import pandas as pd
import pytest

from dib_model.batch import ITEM, PAIR
from pipelines import nightly
from pipelines.runtime.errors import DibError
from pipelines.stages.features.dimensions import open_dimensions
from pipelines.stages.train.entities import field_entities
from tests.pipeline.logs import DAY, click_log, make_config, table, versions

LOG = {"position": "slot", "uniform": "random"}
FIELDS = {
    "categorical": ["device", "Maker", "country"],
    "numeric": ["price"],
    "multi": ["tags"],
    "crosses": [["device", "maker"]],
    "time": ["hour_of_day", "day_of_week"],
    "counters": [["user", "maker"]],
    "counter_windows": [1, 2],
    "recent_clicks": 3,
    "recent_days": 2,
}
DIMENSIONS = [{"path": "items.csv", "key": "item"}, {"path": "makers.csv", "key": "maker"}]


@pytest.fixture(scope="module")
def folder(shared_spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("features")
    click_log(600).to_csv(folder / "log.csv", index=False)
    pd.DataFrame({"item": range(19), "maker": [f"m{i % 3}" for i in range(19)]}).to_csv(
        folder / "items.csv"
    )
    (folder / "makers.csv").write_text("maker;country\nm0;SE\nm1;NA\nm1;NA\n")
    config = make_config(folder, LOG, fields=FIELDS, dimensions=DIMENSIONS, timezone="UTC")
    nightly.run(config, DAY - timedelta(1), "features")
    nightly.run(config, DAY, "features")
    return folder


def test_a_rows_own_fields(folder):
    rows = table(folder, "features", "event_time")
    log = click_log(600).sort_values("time").tail(len(rows)).reset_index()
    assert list(rows.event_time.dt.tz_localize(None)) == list(log.time)
    makers = [f"m{item % 3}" if item < 19 else "" for item in log.item]
    assert list(rows.maker.fillna("")) == makers
    assert list(rows.country.fillna("")) == [{"m0": "SE", "m1": "NA"}.get(m, "") for m in makers]
    assert list(rows.price) == list(log.price)
    assert [",".join(() if tags is None else tags) for tags in rows.tags] == list(log.tags)
    assert list(rows.hour_of_day.astype(int)) == list(log.time.dt.hour)
    assert list(rows.day_of_week.astype(int)) == list(log.time.dt.isocalendar().day)
    assert rows.device_x_maker.nunique() == len(set(zip(log.device, makers, strict=True)))


def test_unmatched_keys_are_counted_and_a_missing_key_is_not(folder):
    """Item 19 is in no table, and maker m2 is not among the makers."""
    log, runs = click_log(600), table(folder, "runs", "event_date").query("stage == 'features'")
    is_unmatched = (log.item == 19) | (log.item % 3 == 2)
    assert list(runs.keys_unmatched) == list(is_unmatched.groupby(log.time.dt.date).sum())


def test_history_counts_only_ranked_rows_of_earlier_days(folder):
    events = table(folder, "events", "event_time").query("not uniform")
    events["maker"] = [f"m{int(item) % 3}" if item != "19" else None for item in events.item_id]
    seen = table(folder, "position_stats").set_index(["event_date", "position"]).examination_ranked
    events["seen"] = [
        seen.get((e.event_date + timedelta(1), e.position)) for e in events.itertuples()
    ]
    by_day = events.groupby("event_date")
    events["expected"] = events.seen * by_day.label.transform("sum") / by_day.seen.transform("sum")

    events["raw"] = by_day.label.transform("mean")

    keys = {"user": ["user_id"], "item": ["item_id"], "user_x_maker": ["user_id", "maker"]}
    for row in table(folder, "features").dropna(subset="maker").to_dict("records")[::5]:
        age = (row["event_date"] - events.event_date).map(lambda gap: gap.days)
        for name, key in keys.items():
            for days in (1, 2):
                past = events[
                    age.between(1, days) & (events[key] == [row[k] for k in key]).all(axis=1)
                ]
                coec = (past.label.sum() + 2) / (past.expected.sum() + 2)
                assert row[f"{name}_impressions_{days}d"] == len(past)
                assert row[f"{name}_coec_{days}d"] == pytest.approx(coec)
                raw = (past.label.sum() + 2) / (past.raw.sum() + 2)
                assert row[f"{name}_raw_coec_{days}d"] == pytest.approx(raw)
        clicked = events[
            age.between(1, 2) & (events.user_id == row["user_id"]) & (events.label == 1)
        ]
        assert list(row["recent_clicks"]) == list(clicked.item_id[::-1][:3])


def test_the_first_day_of_a_log_needs_no_statistics(spark, tmp_path):
    """And a dimension's key is the logged column, though a time field takes its name."""
    click_log(40).assign(hour_of_day="late").to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "hours.csv").write_text("hour_of_day,shift\nlate,night\n")
    fields = {"categorical": ["shift"], "counter_windows": [1], "recent_clicks": 0}
    hours = [{"path": "hours.csv", "key": "hour_of_day"}]
    config = make_config(tmp_path, LOG, fields=fields, dimensions=hours)
    nightly.run(config, DAY - timedelta(3), "features")
    rows = table(tmp_path, "features")
    assert set(rows.item_coec_1d) == {1} and set(rows["shift"]) == {"night"}
    assert list(rows.hour_of_day.astype(int)) == list(rows.event_time.dt.hour)


def test_a_field_that_changes_kind_rebuilds_features_and_not_events(folder):
    before = versions(folder)
    fields = {"categorical": ["price"], "counter_windows": [], "recent_clicks": 0}
    nightly.run(make_config(folder, LOG, fields=fields), DAY, "features")
    assert versions(folder)["events"] == before["events"]
    assert set(table(folder, "features").price.map(type)) == {str}

    with pytest.raises(
        DibError, match="values of device, such as 'phone', are not clearly numbers"
    ):
        nightly.run(
            make_config(folder, LOG, fields=fields | {"numeric": ["device"]}), DAY, "features"
        )


def test_each_field_is_on_the_side_of_what_determines_it(spark, folder):
    fields = FIELDS | {"counter_windows": [1]}
    config = make_config(folder, LOG, fields=fields, dimensions=DIMENSIONS)
    lookups = open_dimensions(spark, config, list(click_log(1)))
    log = click_log(300).assign(tags=lambda rows: rows.item % 4, event_date=DAY).fillna("")
    log = log.rename(columns={"item": "item_id", "user": "user_id", "time": "event_time"})
    sides = field_entities(
        spark.createDataFrame(log.assign(event_id=log.index)), 300, config, lookups
    )
    items, pairs = ({f.name for f in sides if sides[f] == side} for side in (ITEM, PAIR))
    assert items == {"maker", "country", "tags", "item_impressions_1d", "item_coec_1d"}
    assert pairs == {"device_x_maker", "user_x_maker_impressions_1d", "user_x_maker_coec_1d"}
