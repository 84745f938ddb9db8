"""Files as people save them give the same rows as clean ones."""

import gzip
import json
from datetime import UTC, datetime

import pandas as pd
import pytest
from deltalake import write_deltalake
from pyspark.sql import functions as F

from dib_serving import parsing
from pipelines.io.frames import union
from pipelines.io.sources import values
from pipelines.io.sources.table import explain_read_errors
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import prepare
from pipelines.stages.ingest.index import list_log
from pipelines.stages.ingest.parsing import IMPRESSIONS, open_log, parse
from tests.pipeline.logs import DAY, make_config

CLEAN = """user,item,click,time,note
007,9007199254740993,1,2026-03-04 10:00:00,"a, b"
8,2,0,2026-03-04 11:30:00,
"""
RECORDS = [
    {"user": "007", "item": 9007199254740993, "click": True, "time": 1772618400, "note": "a, b"},
    {"user": "8", "item": 2, "click": False, "time": 1772623800, "note": None},
]
EXPECTED = [
    ("007", "9007199254740993", 1, 1772618400, "a, b", None),
    ("8", "2", 0, 1772623800, None, None),
]


def parsed(spark, folder, **log):
    config = make_config(folder, log)
    tables = open_log(spark, config.log, IMPRESSIONS, list_log(config)[IMPRESSIONS])
    return union([parse(table, config.log, IMPRESSIONS, DAY).rows for table in tables])


def essentials(rows):
    columns = "user_id", "item_id", "label", F.unix_seconds("event_time"), "note", "_reason"
    return sorted(map(tuple, rows.select(*columns).collect()), key=str)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("a; b", "a, b"),
        CLEAN.replace(",", "\t").replace('"a\t b"', "a, b").replace("user\titem", " USER \tItem"),
        "Clicks by item, March\n\n" + CLEAN.replace("\n8", "\n\n,,,,\n8"),
        CLEAN.replace(",1,", ",yes,").replace("8,2,0", "8.0,2.0,0.0"),
    ],
    ids=["windows", "semicolons", "tabs", "title", "spellings"],
)
def test_csv_as_people_save_it(spark, tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    assert essentials(parsed(spark, tmp_path)) == EXPECTED


def test_a_folder_of_mixed_formats_and_column_orders(spark, tmp_path):
    folder = tmp_path / "logs [a+b] 100%"
    for part in ("day=1", "day=2", "_temporary"):
        (folder / part).mkdir(parents=True)
    frame = pd.DataFrame(RECORDS)
    (folder / "day=1/a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    frame[frame.columns[::-1]].to_csv(folder / "day=1/b.csv", index=False)
    (folder / "day=2/c.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    frame.assign(time=pd.to_datetime(frame.time, unit="s", utc=True)).to_parquet(
        folder / "day=2/d.parquet"
    )
    for ignored, text in (
        ("day=1/_SUCCESS", "x"),
        ("day=1/e.csv", ""),
        ("_temporary/f.csv", CLEAN),
    ):
        (folder / ignored).write_text(text)

    rows = parsed(spark, tmp_path, path=folder.name)
    assert essentials(rows) == sorted(EXPECTED * 4)
    assert ("2", f"{folder}/day=2/c.jsonl") in map(tuple, rows.select("day", "_file").collect())


def test_delta_gives_only_its_live_rows(spark, tmp_path):
    frame = pd.DataFrame(RECORDS)
    write_deltalake(tmp_path / "t", frame.assign(item=0))
    write_deltalake(tmp_path / "t", frame, mode="overwrite")
    assert essentials(parsed(spark, tmp_path, path="t")) == EXPECTED
    with pytest.raises(DibError, match="Delta table"):
        parsed(spark, tmp_path, path="t/*.parquet")


@pytest.mark.parametrize("unit", ["ns", "us"])
def test_parquet_times_with_no_zone_are_local(spark, tmp_path, unit):
    frame = pd.DataFrame(RECORDS)
    local = pd.to_datetime(frame.time + 9 * 3600, unit="s").astype(f"datetime64[{unit}]")
    frame.assign(time=local).to_parquet(tmp_path / "log.parquet")
    prepare(spark, "Asia/Tokyo")
    assert essentials(parsed(spark, tmp_path, path="log.parquet")) == EXPECTED


def test_quotes_that_do_not_close_on_their_line_cost_no_row(spark, tmp_path):
    def notes(text, **options):
        (tmp_path / "log.csv").write_text(text)
        with explain_read_errors():
            return [row[4] for row in essentials(parsed(spark, tmp_path, options=options))]

    broken = CLEAN.replace("a, b", "a\nb")
    assert notes(broken, multiLine=True) == ["a\nb", None]
    with pytest.raises(DibError, match=r"log\.csv has a quote that does not close.*multiLine"):
        notes(broken)
    rows = [f"u,{n},0,2026-03-04,{note}" for n, note in enumerate(['"red', "shoes", '27"'])]
    stray = "\n".join(["user,item,click,time,note", *rows])
    assert notes(stray) == ["red", "shoes", '27"']
    with pytest.raises(DibError, match=r"log\.csv has a quote that takes in whole rows"):
        notes(stray, multiLine=True)


def test_expressions_take_numbers_as_numbers_and_ids_as_text(spark, tmp_path):
    lines = [
        "shop,Item No,kind,rating,ms",
        "01,7,view,3.5,1772618400000",
        "01,8,view,3,1772618400001",
    ]
    (tmp_path / "log.csv").write_text("\n".join([*lines, "02,9,view,high,1772618400002"]))
    roles = {
        "user": None,
        "item": "concat(shop, '-', `Item No`)",
        "label": "kind = 'view' and rating > 3",
        "time": "timestamp_millis(ms)",
    }
    rows = parsed(spark, tmp_path, **roles).select(
        "item_id", "label", F.unix_millis("event_time") % 10
    )
    assert sorted(map(tuple, rows.collect())) == [("01-7", 1, 0), ("01-8", 0, 1), ("02-9", None, 2)]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"label": "clik"}, "log.label: .*log.csv has no column 'clik'; did you mean 'click'"),
        ({"item": "current_user"}, "has no column 'current_user'"),
        ({"label": "click >"}, "log.label: cannot evaluate"),
        ({"label": "clicks > 0"}, "log.label: cannot evaluate .*`clicks`"),
        ({"path": "none/*.csv"}, "log.path: no file"),
        ({"path": "dib.yaml"}, "cannot tell the format"),
        ({"format": "parquet"}, "cannot read .* as parquet"),
        ({"format": "json"}, "is not JSON Lines"),
    ],
)
def test_what_cannot_be_read_is_named(spark, tmp_path, log, message):
    (tmp_path / "log.csv").write_text(CLEAN)
    with pytest.raises(DibError, match=message):
        parsed(spark, tmp_path, **log)


def read_all(spark, reader, texts):
    frame = spark.createDataFrame([(text,) for text in texts], "text string")
    return dict(frame.select("text", reader(F.col("text"))).collect())


def test_times(spark):
    at = int(datetime(2026, 3, 4, 10, tzinfo=UTC).timestamp())
    expected = {
        **dict.fromkeys(
            ["2026-03-04T10:00:00Z", "2026-03-04T12:00:00+02:00", "2026/3/4 10:00"], at
        ),
        **dict.fromkeys([f"{at}{'0' * zeros}" for zeros in (0, 3, 6, 9)], at),
        **dict.fromkeys([f"{at}.25", "20260304100000"], at),
        **dict.fromkeys(["20260304", "2026-03-04"], at - 36000),
        **dict.fromkeys(["03/04/2026", "10:00:00", "2026", "2026-02-30", "soon"], None),
    }
    assert read_all(spark, lambda t: F.unix_seconds(values.moment(t, None)), expected) == expected


def test_numbers(spark):
    expected = {"1.5": 1.5, " 1,5": 1.5, "1.234,5": 1234.5, "1,234.5": 1234.5, "0,125": 0.125}
    expected |= {"1,234,567": 1234567, "1\xa0234,5": 1234.5, "1e3": 1000} | dict.fromkeys(
        ["1,234", "NaN", "x", ""]
    )
    assert read_all(spark, values.number, expected) == expected


def test_lists(spark):
    expected = {"a, b,,1.0": ["a", "b", "1"], '["a,b", 2]': ["a,b", "2"], "": [], "[]": []}
    assert (
        read_all(spark, lambda text: parsing.items(values.SPARK, text, ","), expected) == expected
    )
