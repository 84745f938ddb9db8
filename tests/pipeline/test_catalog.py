"""Sources by name. A metastore and Iceberg are in `integration/catalogs.py`."""

import pytest

from pipelines.io.registering import register
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.settings import Source
from pipelines.io.sources.tables import read_table
from pipelines.runtime.errors import DibError
from pipelines.runtime.session import start_spark
from pipelines.stages.ingest.index import index_log, list_log
from tests.pipeline.logs import DAY, click_log, make_config

LOG = click_log(120)[["time", "user", "item", "click"]].assign(day=lambda rows: rows.time.dt.date)


@pytest.fixture
def shop(spark, tmp_path):
    spark.sql(f"CREATE SCHEMA shop LOCATION '{tmp_path}/a shop'")
    yield
    spark.sql("DROP SCHEMA shop CASCADE")


def indexed(spark, folder, **source):
    config = make_config(folder, {"path": None} | source)
    index = index_log(lambda: spark, config, DAY, list_log(config), has_rejected_table=True)
    index.save()
    return index


@pytest.mark.parametrize("kind", ["delta", "orc", "view"])
def test_a_table_gives_what_its_rows_do_as_files(spark, shop, tmp_path, kind):
    def append(rows):
        writer = spark.createDataFrame(rows).coalesce(1).write.mode("append").partitionBy("day")
        writer.saveAsTable("shop.`raw_log`", kind.replace("view", "parquet"))

    append(LOG[LOG.day < DAY])
    spark.sql("CREATE VIEW shop.views AS SELECT * FROM shop.raw_log")
    name = "shop.views" if kind == "view" else "shop.raw_log"
    indexed(spark, tmp_path, table=name)
    assert not indexed(spark, tmp_path, table=name).scanned["impressions"]

    old = list(tmp_path.glob("a shop/raw_log/day=*/part*"))
    (listed,) = list_files(Source(table=name), "log")
    append(LOG[LOG.day == DAY])
    assert kind != "delta" or read_table(spark, listed, {}).count() == sum(LOG.day < DAY)
    night = indexed(spark, tmp_path, table=name)
    if kind != "view":
        (table,) = night.scanned["impressions"]
        assert len(old) == 3 and [f"day={DAY}" in file for file in table.data_files] == [True]

    spark.createDataFrame(LOG).write.parquet(f"{tmp_path}/files/log")
    files = indexed(spark, tmp_path / "files", path="log")
    assert night.days == files.days == set(LOG.day)
    for day in files.days:
        assert night.fingerprint(night.content(day)) == files.fingerprint(files.content(day))


def test_a_source_is_one_path_or_one_name_and_a_name_is_no_sql(spark):
    for settings in ({}, {"path": "a", "table": "b"}, {"table": "a; DROP TABLE b"}):
        with pytest.raises(ValueError, match="catalog"):
            Source(**settings)
    with pytest.raises(DibError, match=r"log: Spark cannot read no\.`such one`"):
        list_files(Source(table="no.`such one`"), "log")


def test_a_name_is_registered_once_and_never_taken_from_another_table(spark, shop, tmp_path):
    spark.range(3).write.save(folder := f"{tmp_path}/it's ${{x}} 5%", "delta")
    for _ in range(2):
        register(spark, "shop", {"metrics": folder})
    assert spark.table("shop.metrics").count() == 3
    with pytest.raises(DibError, match=r"shop\.metrics is another table"):
        register(spark, "shop", {"metrics": f"s3a://another-bucket{folder}"})
    with pytest.raises(DibError, match=r"cannot register tables in missing\.dib"):
        register(spark, "missing.dib", {"metrics": folder})


def test_spark_connect_is_refused_in_one_line(monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", "sc://127.0.0.1:1")
    with pytest.raises(DibError, match="Spark Connect cannot run dib"):
        start_spark({}, 1)
