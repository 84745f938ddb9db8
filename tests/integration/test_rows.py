"""Logs that once lost or changed rows, through `ingest`, `check` and `init`."""

import json
from datetime import date, timedelta
from itertools import chain

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake
from pyspark.sql import functions as F

from pipelines import nightly
from pipelines.io.warehouse import Warehouse
from pipelines.runtime.errors import DibError
from pipelines.stages.ingest import stage as ingest_job
from pipelines.stages.ingest.slates import with_slates
from pipelines.stages.train.field_reader import ROW_LOCATION, with_fields, with_row_location
from tests.pipeline.logs import DAY, click_log, make_config, table, versions, write_config
from tests.pipeline.test_ingest import ingest
from tests.pipeline.test_onboarding import init
from tests.pipeline.test_sources import parsed
from tests.pipeline.whole import dib

pytestmark = pytest.mark.usefixtures("spark")
LOG = click_log(600)[["time", "user", "item", "click"]].sort_values("time", ignore_index=True)
HEADER = "user,item,click,time\n"


def latest_counts(folder, *names):
    runs = table(folder, "runs", "recorded_at").query("status == 'succeeded'")
    return list(runs.groupby("event_date", dropna=False)[list(names)].last().sum())


def requests(count=240):
    """Lists of four items. The first is clicked most."""
    rng = np.random.default_rng(0)
    rows = click_log(count)[["time", "user"]]
    rows["items"] = [rng.choice(20, 4, replace=False).tolist() for _ in range(count)]
    rows["clicks"] = (rng.random((count, 4)) < 0.6 / np.arange(1, 5)).astype(int).tolist()
    return rows


def test_a_log_that_spark_wrote_with_its_own_timestamps(spark, tmp_path):
    rows = spark.createDataFrame(LOG).withColumn("dt", F.to_date("time"))
    spark.conf.set(setting := "spark.sql.parquet.outputTimestampType", "INT96")
    rows.write.partitionBy("dt").parquet(str(tmp_path / "log"))
    spark.conf.set(setting, "TIMESTAMP_MICROS")
    events = ingest(tmp_path, None, {"path": "log"})
    assert list(events.event_time.dt.tz_localize(None)) == list(LOG.time)


def test_a_streaming_sinks_uncommitted_file_is_not_read(spark, tmp_path):
    LOG.to_parquet(tmp_path / "in.parquet", coerce_timestamps="us")
    schema = spark.read.parquet(str(tmp_path / "in.parquet")).schema
    stream = spark.readStream.schema(schema).parquet(f"{tmp_path}/in*").writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "state")).trigger(availableNow=True)
    stream.start(str(tmp_path / "log"), "parquet").awaitTermination()
    LOG.assign(item=-1).to_parquet(tmp_path / "log/part-00000-failed-task.parquet")
    assert parsed(spark, tmp_path, path="log").count() == len(LOG)


@pytest.mark.parametrize(
    ("kind", "roles"),
    [
        ("parquet", {"label": "clicks"}),
        ("csv", {"label": "clicks", "id": "request"}),
        ("json", {"label": "clicked", "item": "explode(items)"}),
        ("json", {"label": "array_contains(clicked, items)"}),
        ("parquet", {"item": "shown.id", "label": "shown.hit", "position": "shown.rank"}),
    ],
)
def test_a_list_of_items_is_a_request(spark, tmp_path, kind, roles):
    rows = requests(12).reset_index(names="request")
    pairs = [
        list(zip(*lists, strict=True)) for lists in zip(rows["items"], rows.clicks, strict=True)
    ]
    rows["clicked"] = [[item for item, click in own if click] for own in pairs]
    rows["shown"] = [
        [{"id": item, "hit": bool(click), "rank": n} for n, (item, click) in enumerate(own, 1)]
        for own in pairs
    ]
    options = {"orient": "records", "lines": True} if kind == "json" else {"index": False}
    getattr(rows, f"to_{kind}")(tmp_path / f"log.{kind}", **options)
    found = parsed(spark, tmp_path, **{"path": f"log.{kind}", "item": "items"} | roles).toPandas()
    assert found["_reason"].isna().all()
    assert list(zip(found.item_id.astype(int), found.label, strict=True)) == list(chain(*pairs))
    assert list(found.position) == [1, 2, 3, 4] * 12
    assert list(found.groupby("dib__request").size()) == [4] * 12
    assert "id" not in roles or found["_id"].is_unique


def test_a_log_of_lists_gets_slates_and_a_curve_with_no_position_named(spark, tmp_path, capsys):
    rows = requests().assign(user=lambda rows: rows.user.where(rows.user > 9).astype("Int64"))
    rows.to_parquet(tmp_path / "log.parquet")
    config = init(tmp_path, tmp_path / "log.parquet")
    assert (config["log"]["item"], config["log"]["label"]) == ("items", "clicks")
    assert dib("check", tmp_path) == 0
    assert dib("run", tmp_path, "--date", DAY, "--set", "train.epochs=1") == 0
    slates = with_slates(
        Warehouse(lambda: spark, f"{tmp_path}/warehouse").read("events")
    ).toPandas()
    assert list(slates.groupby(["_visitor", "_slate"]).size()) == [4] * len(rows)
    curve = table(tmp_path, "position_stats", "position").query("event_date == @DAY")
    assert list(curve.position) == [1, 2, 3, 4]
    assert curve.examination.iloc[-1] < 0.6 * curve.examination.iloc[0]
    capsys.readouterr()
    assert dib("run", tmp_path, "--date", DAY, "--set", "train.epochs=1") == 0
    assert "features: up to date" in capsys.readouterr().err


def test_one_flag_for_a_whole_list_is_refused(tmp_path):
    requests(12).assign(click=0).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(DibError, match="neither a flag for each item nor the clicked items"):
        ingest(tmp_path, None, {"path": "log.parquet", "item": "items"})


def test_views_and_clicks_in_one_stream(tmp_path, capsys):
    clicks = LOG[LOG.click == 1].assign(type="click", time=lambda r: r.time + timedelta(0, 1))
    stream = pd.concat([LOG.assign(type="view"), clicks]).drop(columns="click")
    stream.to_csv(tmp_path / "log.csv", index=False)
    write_config(tmp_path, {"label": "type = 'click'"})
    assert dib("check", tmp_path) == 1
    assert "choose the views with log.where" in capsys.readouterr().out
    log = {"label": None, "where": "type = 'view'"}
    log["clicks"] = {"path": "log.csv", "where": "type = 'click'"}
    assert list(ingest(tmp_path, None, log).label) == list(LOG.click)
    assert latest_counts(tmp_path, "rows_in", "clicks_in") == [len(LOG), len(clicks)]


def test_clicks_in_another_letter_case_fail_the_check_and_the_run(tmp_path, capsys):
    log = LOG.assign(request=[f"r{n}" for n in LOG.index])
    clicks = log[log.click == 1].assign(time=lambda rows: rows.time - timedelta(0, 3))
    clicks.loc[clicks.index[::2], "request"] = clicks.request.str.upper()
    log.drop(columns="click").to_csv(tmp_path / "log.csv", index=False)
    text = clicks[["request", "time"]].to_csv(index=False) + "r1,never\nr2,2026-03-04,extra\n"
    (tmp_path / "clicks.csv").write_text(text)
    roles = {"label": None, "clicks": {"path": "clicks.csv", "key": "request"}}
    with pytest.raises(DibError, match=r"clicks on 2026-03-0\d match no impression.*letter case"):
        ingest(tmp_path, None, roles)
    assert "events" not in versions(tmp_path)
    assert dib("check", tmp_path) == 1
    assert "PROBLEM  unmatched clicks" in capsys.readouterr().out

    roles["clicks"]["key"] = "lower(request)"
    assert list(ingest(tmp_path, None, roles).label) == list(log.click)
    assert table(tmp_path, "runs").query("event_date == @DAY").clicks_rejected.max() == 1
    assert latest_counts(tmp_path, "clicks_rejected", "clicks_unmatched") == [2, 0]
    assert dib("check", tmp_path) == 0
    assert "ok       unmatched clicks: 0 of" in capsys.readouterr().out


def test_the_check_counts_duplicates_and_keys_that_a_dimension_lacks(tmp_path, capsys):
    pd.concat([LOG, LOG[:60]]).to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"item": range(20), "size": 1, "brand": 2.0**60})
    items.to_parquet(tmp_path / "items.parquet")

    def check(where, field="size"):
        dimension = {"path": "items.parquet", "key": "item", "where": where}
        write_config(tmp_path, dimensions=[dimension], fields={"categorical": [field]})
        return dib("check", tmp_path), capsys.readouterr().out

    status, told = check("item < 18")
    assert status == 0 and "duplicates: 60 of 660 rows" in told
    assert f"{sum(LOG.item >= 18)} of 600 rows of the log have a key that it lacks" in told
    status, told = check("item < 4")
    assert status == 1 and "more than audit.max_unmatched_keys" in told
    status, told = check("true", "brand")
    assert status == 1 and "brand has floats that have lost digits" in told


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"user": LOG.user + 2.0**60}, {}, "user is a float that has lost digits"),
        ({"item": (LOG.item + 2**25).astype("float32")}, {}, "item is a float that has lost"),
        ({"time": LOG.time.dt.strftime("%Y%m%d%H").astype(int)}, {}, "time_format"),
        ({"time": LOG.time.dt.strftime("%Y%m%d%H%M")}, {}, "time_format"),
        ({"click": LOG.click * (1 + (LOG.index % 16 == 0))}, {}, "log.label"),
        ({"page": LOG.index // 2}, {"id": "page"}, "does not identify a row"),
    ],
    ids=["doubles", "floats", "hours", "minutes", "counts", "request as id"],
)
def test_what_would_lose_or_merge_rows_is_refused(tmp_path, change, roles, message):
    LOG.assign(**change).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(DibError, match=message):
        ingest(tmp_path, None, {"path": "log.parquet", **roles})
    assert not (tmp_path / "warehouse/events").exists()


def test_equal_rows_by_the_hour_are_separate_impressions(tmp_path):
    log = LOG.assign(time=LOG.time.dt.floor("h"), item=LOG.item % 3).drop(columns="user")
    assert log.duplicated().mean() > 0.2
    events = ingest(tmp_path, log.to_csv(index=False), {"user": None})
    assert (len(events), events.event_id.is_unique) == (len(log), True)


def test_bytes_that_do_not_decode_are_refused_and_a_written_replacement_is_not(tmp_path):
    log = click_log(4000).assign(note="a note that fills the start of the file")
    text = log.to_csv(index=False).encode()
    (tmp_path / "log.csv").write_bytes(text[:-2] + b"\xe9\n")
    with pytest.raises(DibError, match=r"log\.csv is not UTF-8 text"):
        ingest(tmp_path, None)
    (tmp_path / "log.csv").write_bytes(text[:-2] + "\ufffd\n".encode())
    assert len(ingest(tmp_path, None)) == len(log)


def test_a_file_that_changes_while_it_is_read(tmp_path, monkeypatch):
    read_days = ingest_job.read_days

    def ingest_while_it_becomes(before, after):
        def changing(*arguments):
            after.to_csv(tmp_path / "log.csv", index=False)
            return read_days(*arguments)

        monkeypatch.setattr(ingest_job, "read_days", changing)
        return ingest(tmp_path, before.to_csv(index=False))

    with pytest.raises(DibError, match=r"log\.csv lost rows of 2026-03-04 while it was read"):
        ingest_while_it_becomes(LOG, LOG[:-50])
    assert len(ingest_while_it_becomes(LOG[:-50], LOG)) == len(LOG)
    assert latest_counts(tmp_path, "rows_in", "rows_out", "duplicates") == [600, 600, 0]


@pytest.mark.parametrize("is_known", [True, False], ids=["nightly", "first run"])
def test_a_delta_tables_new_rows_are_judged_apart_from_its_history(tmp_path, is_known):
    times = pd.Timestamp("2026-01-03") + pd.to_timedelta(np.arange(3050) * 1727, "s")
    log = pd.DataFrame({"user": 1, "item": 2, "click": 0, "time": times.astype(str)})
    write_deltalake(tmp_path / "log", log[:3000])
    if is_known:
        ingest(tmp_path, None, {"path": "log"}, date(2026, 1, 3))
    night = log[3000:].assign(time=lambda rows: rows.time.where(rows.index % 2 == 0, "soon"))
    write_deltalake(tmp_path / "log", night.reset_index(drop=True), mode="append")
    with pytest.raises(DibError, match=r"25 of \d\d rows .* are bad"):
        ingest(tmp_path, None, {"path": "log"})


def test_a_redelivery_stays_out_once_its_first_file_is_rotated_away(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "3.csv").write_text(f"id,{HEADER}1,u,a,1,2026-03-03 23:59\n")
    (logs / "4.csv").write_text(f"id,{HEADER}1,u,a,1,2026-03-04 00:01\n2,u,b,0,2026-03-04 10:00\n")
    roles = {"path": "logs", "id": "id"}
    assert list(ingest(tmp_path, None, roles).event_id) == ["1", "2"]
    (logs / "3.csv").unlink()
    before = versions(tmp_path)["events"]
    ingest(tmp_path, None, roles)
    assert versions(tmp_path)["events"] == before
    (logs / "late.csv").write_text(f"id,{HEADER}3,u,c,0,2026-03-04 11:00\n")
    assert list(ingest(tmp_path, None, roles).event_id) == ["1", "2", "3"]


def test_a_reused_file_name_and_changed_roles_after_rotation(tmp_path):
    rows = [f"u,{item},1,2026-03-0{day} 10:00\n" for item, day in zip("abcd", "3444", strict=True)]
    ingest(tmp_path, HEADER + "".join(rows))
    assert list(ingest(tmp_path, HEADER + rows[-1]).item_id) == ["a", "b", "c", "d"]
    for other in ({"label": "click = 0"}, {"where": "user = 'u'"}):
        with pytest.raises(DibError, match="no rows are dated 2026-03-03"):
            ingest(tmp_path, None, other, date(2026, 3, 3))


def test_init_proposes_vectors_line_breaks_and_hour_stamps(tmp_path):
    log = LOG.assign(time=LOG.time.dt.strftime("%Y%m%d%H"))
    log.to_csv(tmp_path / "log.csv", index=False)
    items = pd.DataFrame({"item": range(20), "blurb": ["Soft,\nwarm", "Light"] * 10})
    items["embedding"] = [json.dumps([n / 7, -n / 3]) for n in items.index]
    items["sizes"] = [json.dumps([n % 3, 7]) for n in items.index]
    items.to_csv(tmp_path / "items.csv", index=False)
    config = init(tmp_path, tmp_path / "log.csv", tmp_path / "items.csv")
    assert config["log"]["time_format"] == "yyyyMMddHH"
    assert config["dimensions"][0]["options"] == {"multiLine": "true"}
    assert "sizes" in config["fields"]["multi"] and config["fields"]["vector"] == ["embedding"]


def test_fields_under_a_path_with_escapes_and_after_column_mapping(spark, tmp_path):
    def warehouse():
        return Warehouse(lambda: spark, f"{tmp_path}/team%2Fa %20")

    rows = spark.sql(f"SELECT DATE'{DAY}' AS event_date, 'e' AS event_id, 'x' AS old")

    def fields(name):
        places = (
            with_row_location(warehouse().read_days("features", [DAY]), "true")
            .select(*ROW_LOCATION)
            .toArrow()
            .to_batches()
        )
        return [row[name] for part in with_fields(places, [name]) for row in part.to_pylist()]

    warehouse().replace_all("features", rows)
    assert fields("old") == ["x"]
    mapping = "SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
    spark.sql(f"ALTER TABLE delta.`{warehouse().path('features')}` {mapping}")
    warehouse().replace("features", rows.withColumn("new", F.lit("y")), "true")
    assert (fields("old"), fields("new"), fields("newer")) == (["x"], ["y"], [None])


def test_a_day_that_is_excluded_is_held_to_no_limit(tmp_path):
    first = LOG[LOG.time < "2026-03-02"]
    pd.concat([LOG, first, first]).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(DibError, match=r"on 2026-03-01 are duplicates, more than log\.max_dup"):
        nightly.run(make_config(tmp_path), DAY, "ingest")
    events = ingest(tmp_path, None, {"exclude_days": [date(2026, 3, 1)]})
    assert len(events.query("event_date == @DAY")) == sum(LOG.time >= "2026-03-04")
