"""A log that is a Delta table, and changes between nights."""

import shutil
from dataclasses import replace

import deltalake
import pytest
from delta.tables import DeltaTable
from deltalake import write_deltalake

from pipelines.io.sources.listing import list_files
from pipelines.io.sources.settings import Source
from pipelines.io.sources.tables import read_table
from pipelines.stages.ingest.index import index_log, list_log
from tests.pipeline.logs import DAY, click_log, make_config

LOG = click_log(200)[["time", "user", "item", "click"]].assign(
    day=lambda rows: rows.time.dt.date, shop="a-b"
)


def indexed(spark, folder):
    config = make_config(folder, {"path": "log"})
    index = index_log(lambda: spark, config, DAY, list_log(config), has_rejected_table=True)
    index.save()
    return index


def rows_by_day(index):
    return {day: sum(part.rows for part in index.on(day)) for day in index.days}


def test_a_night_opens_only_the_data_files_that_are_new(spark, tmp_path):
    write_deltalake(tmp_path / "log", LOG[LOG.day < DAY], partition_by=["shop", "day"])
    indexed(spark, tmp_path)
    old = {file: file.read_bytes() for file in tmp_path.glob("log/**/*.parquet")}
    write_deltalake(tmp_path / "log", LOG[LOG.day == DAY], mode="append")
    for file in old:
        file.write_bytes(b"unreadable")
    night = indexed(spark, tmp_path)
    assert rows_by_day(night) == dict(LOG.day.value_counts())
    rows = night.parsed(spark, "impressions", night.files_holding(night.on(DAY), "impressions"))
    assert rows.groupBy("shop", "day").count().collect() == [
        ("a-b", str(DAY), (LOG.day == DAY).sum())
    ]

    for file, content in old.items():
        file.write_bytes(content)
    shutil.rmtree(tmp_path / "warehouse")
    fresh = indexed(spark, tmp_path)
    assert [night.content(day) for day in fresh.days] == [fresh.content(d) for d in fresh.days]

    deltalake.DeltaTable(tmp_path / "log").delete(f"day < '{DAY}'")  # a commit that adds no file
    assert indexed(spark, tmp_path).days == {DAY}


@pytest.mark.parametrize("partitions", [None, ["shop"]])
def test_a_value_is_read_as_it_was_written_whatever_its_folder_is_called(
    spark, tmp_path, partitions
):
    write_deltalake(tmp_path, LOG[:1].assign(shop="München: 5%"), partition_by=partitions)
    (table,) = list_files(Source(path=str(tmp_path)), "log")
    table = replace(table, data_files=frozenset(map(str, tmp_path.glob("**/*.parquet"))))
    assert [row.shop for row in read_table(spark, table, {}).collect()] == ["München: 5%"]


def test_rows_that_a_deletion_vector_hides_leave_the_index(spark, tmp_path):
    writer = spark.createDataFrame(LOG).write.format("delta").partitionBy("day")
    writer.option("delta.enableDeletionVectors", "true").save(str(tmp_path / "log"))
    indexed(spark, tmp_path)
    DeltaTable.forPath(spark, str(tmp_path / "log")).delete(f"day = '{DAY}' AND click = 1")
    assert list(tmp_path.glob("log/**/deletion_vector*"))
    night, left = indexed(spark, tmp_path), LOG[(LOG.day < DAY) | (LOG.click == 0)]
    assert rows_by_day(night) == dict(left.day.value_counts())
    (table,) = night.scanned["impressions"]
    assert all(f"day={DAY}" in name for name in table.data_files)
