"""Files as Spark, Hive, sinks and warehouses write them are read whole, or refused by name."""

import bz2
import gzip
import json
import zlib
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyspark.sql import functions as F

from dib_serving.kinds import KINDS
from pipelines.io.frames import union
from pipelines.io.sources import values
from pipelines.io.sources.csv_header import find_header
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.reading import read_tables
from pipelines.io.sources.settings import Source
from pipelines.io.sources.table import MALFORMED, explain_read_errors
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import add_avro, prepare
from pipelines.runtime.spark_versions import INSTALLED
from tests.pipeline.test_sources import read_all

LONG = 2**60 + 1


def scorer_id(value):
    return KINDS["categorical"].read(value, ",")


def texts(spark, path, *names, files=None, **settings):
    """The sorted rows of these columns, as text."""
    source = Source(path=str(path), **settings)
    with explain_read_errors():
        tables = read_tables(spark, source, files or list_files(source, "log"), names)
        frames = [t.frame.select(*(t.text.get(n, n) for n in names)).toDF(*names) for t in tables]
        return sorted(map(tuple, union(frames).collect()), key=str)


def test_json_with_no_line_breaks_keeps_every_object_and_every_digit(spark, tmp_path):
    rows = [{"id": LONG, "q": 'a}{"b\\', "in": {"id": LONG}}, {"id": 7.0, "in": {"id": 1.5}}]
    (tmp_path / "firehose.json").write_text("".join(map(json.dumps, rows)))
    (tmp_path / "lines.json").write_text('\ufeff{"id": 1} {"id": 2}\r\n\n[{"id": 3}]\n{"id": 4, "')
    assert texts(spark, tmp_path, "id", "q", "in_id", MALFORMED) == [
        ("1", None, None, None),
        (str(LONG), 'a}{"b\\', str(LONG), None),
        ("2", None, None, None),
        ("3", None, None, None),
        ("7", None, "1.5", None),
        (None, None, None, '{"id": 4, "'),
    ]


def test_parquet_times_and_bytes_of_every_kind(spark, tmp_path):
    local = pa.array([datetime(2026, 3, 4, 9)], pa.timestamp("ns"))
    rows = {"at": local, "in": pa.StructArray.from_arrays([local], ["at"])}
    rows |= {"word": ["café".encode()], "uuid": [b"\xff\x00"], "words": [[b"a"]]}
    rows |= {"id": pa.array([Decimal(10**20)], pa.decimal128(38, 9))}
    pq.write_table(pa.table(rows), tmp_path / "pandas.parquet")
    pq.write_table(pa.table(rows), tmp_path / "spark.parquet", use_deprecated_int96_timestamps=True)
    prepare(spark, "Asia/Tokyo")
    others = ("café", "FF00", '["a"]', str(10**20))
    assert texts(spark, tmp_path, "at", "in_at", "word", "uuid", "words", "id") == [
        ("2026-03-04 09:00:00", "2026-03-04 09:00:00", *others),
        ("2026-03-04T18:00:00.000000+09:00", "2026-03-04T18:00:00.000000+09:00", *others),
    ]
    assert (scorer_id("café".encode()), scorer_id(b"\xff\x00")) == others[:2]


def test_compressed_files_and_odd_names(spark, tmp_path):
    packers = {
        "b.csv.bz2": bz2.compress,
        "c.csv.gz": gzip.compress,
        "d.csv.deflate": zlib.compress,
        "2026-03-04T10:00:00,1.csv": bytes,
    }
    if INSTALLED >= "4.1":
        packers["a.csv.zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
        packers["E.CSV.GZ"] = gzip.compress
    for number, (name, pack) in enumerate(packers.items()):
        (tmp_path / name).write_bytes(pack(f"id,x\n{number},y\n".encode()))
    assert texts(spark, tmp_path, "id") == [(str(number),) for number in range(len(packers))]


@pytest.mark.parametrize("kind", ["orc", "avro"])
def test_orc_and_avro_files_whose_columns_change_lose_none(spark, tmp_path, kind):
    add_avro(spark)
    first = spark.sql(f"SELECT {LONG} AS id, TIMESTAMP'2026-03-04 10:00:00' AS at")
    first.write.save(f"{tmp_path}/log/shop=a", kind)
    spark.sql("SELECT 'x' AS id, struct(2 AS slot) AS page").write.save(
        f"{tmp_path}/log/shop=b", kind
    )
    assert texts(spark, tmp_path / "log", "id", "shop") == [(str(LONG), "a"), ("x", "b")]
    assert texts(spark, tmp_path / "log/shop=a", "at") == [("2026-03-04T10:00:00.000000Z",)]
    assert texts(spark, tmp_path / "log/shop=b", "page_slot") == [("2",)]
    (tmp_path / f"log/cut.{kind}").write_bytes(b"not a table")
    with pytest.raises(DibError, match=rf"cannot read \S+cut\.{kind} as {kind}"):
        texts(spark, tmp_path / "log", "id")


@pytest.mark.parametrize("encoding", ["windows-1252", "UTF-16"])
def test_the_encoding_is_handed_to_the_reader(spark, tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("id\tx\r\ncafé€\t1\r\n".encode(encoding))
    (tmp_path / "b.json").write_bytes('{"id": "é"}\n{"id": "€"}\n'.encode(encoding))
    found = texts(spark, tmp_path, "id", options={"encoding": encoding})
    assert found == [("café€",), ("é",), ("€",)]
    with pytest.raises(DibError, match=r"a\.csv is not UTF-8 text"):
        texts(spark, tmp_path, "id")


@pytest.mark.parametrize(
    ("name", "message"),
    [("late.csv", "is not UTF-8"), ("packed.csv", "is not UTF-8"), ("cut.csv.gz", "end of input")],
)
def test_text_that_goes_wrong_anywhere_is_refused_by_name(spark, tmp_path, name, message):
    good = b"id,x\n" + b"".join(b"%d,a\n" % n for n in range(40_000))
    packed = gzip.compress(good)
    content = {"late.csv": good + b"1,caf\xe9\n", "packed.csv": packed, "cut.csv.gz": packed[:-99]}
    (tmp_path / name).write_bytes(content[name])
    with pytest.raises(DibError, match=f"{name}.*{message}"):
        texts(spark, tmp_path, "id")


def test_a_damaged_parquet_page_is_refused_by_name(spark, tmp_path):
    path, ids = tmp_path / "a.parquet", pa.table({"id": np.arange(1000)})
    pq.write_table(ids, path, compression="none", write_page_checksum=True)
    path.write_bytes(path.read_bytes()[:500] + b"damage" + path.read_bytes()[506:])
    with pytest.raises(DibError, match=r"cannot read .*a\.parquet"):
        texts(spark, tmp_path, "id")


def test_rows_above_the_header_are_data_unless_they_are_a_title(spark, tmp_path):
    (tmp_path / "a.csv").write_text('The "March export\n1,a,x\nid,name,note\n2,b,y\n')
    assert texts(spark, tmp_path, "id") == [("1",), ("2",)]


def test_a_delta_table_is_read_at_the_version_that_was_listed(spark, tmp_path):
    write_deltalake(tmp_path, pd.DataFrame({"id": [1, 2]}))
    files = list_files(Source(path=str(tmp_path)), "log")
    write_deltalake(tmp_path, pd.DataFrame({"id": [1]}), mode="overwrite")
    assert texts(spark, tmp_path, "id", files=files) == [("1",), ("2",)]


def test_where_compares_text_as_text_and_numbers_as_numbers(spark, tmp_path):
    lines = ["id,zip,stars,bot", "1,01,3.5,0", "2,1,4,0", "3,01,3,0", "4,01,high,0", "5,01,5,1"]
    (tmp_path / "land=de").mkdir()
    (tmp_path / "land=de/a.csv").write_text("\n".join(lines))
    where = "zip = '01' AND id != 'test' AND stars > 3 AND NOT bot AND land = 'de'"
    found = texts(spark, tmp_path, "id", MALFORMED, where=where)
    assert [(id, bool(malformed)) for id, malformed in found] == [("1", False), ("4", True)]
    with pytest.raises(DibError, match=r"where: cannot evaluate .*a\.csv"):
        texts(spark, tmp_path, "id", where="kind = 'view'")


def test_an_id_that_has_been_a_float_is_exact_or_recognised(spark):
    def exact(text):
        return F.when(~values.is_rounded_id(values.identifier(text)), values.identifier(text))

    kept = {"1.2345678E7": "12345678", "12e45": "12e45", str(LONG): str(LONG), "1.5": "1.5"}
    rounded = dict.fromkeys(["1.15292E+18", "1.152921504606847e+18", "1.15292150460684698E18"])
    assert read_all(spark, exact, kept | rounded) == kept | rounded
    assert {text: scorer_id(text) for text in kept} == kept
    with pytest.raises(ValueError, match="lost digits"):
        scorer_id(float(LONG))


def test_a_value_that_spells_an_expected_name_does_not_make_its_row_the_header():
    header = find_header("code,kind\n1,NORMAL\n2,AD\n", {}, None, {"ad", "item"})
    assert header.names == ("code", "kind")
