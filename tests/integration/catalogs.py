"""A Hive metastore, and an Iceberg catalog in it. `test_spark_versions.py` runs this file.

It needs a process of its own, since a session's catalogs are fixed when it starts.
"""

import os
import socket
from datetime import timedelta
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from dib import Project
from pipelines.io.sources.file import without_host
from pipelines.io.sources.listing import list_files
from pipelines.io.sources.tables import read_table
from pipelines.io.warehouse import open_warehouse
from pipelines.runtime.jars import package_jars
from pipelines.runtime.spark_versions import INSTALLED, scala
from tests.conftest import QUICK_JAVA, QUICK_SPARK
from tests.integration.conftest import TINY, background, free_port, patiently
from tests.integration.watching import contents
from tests.pipeline.logs import DAY, click_log, table, write_config

LOG = click_log(900).drop(columns=["device", "tags"]).assign(day=lambda rows: rows.time.dt.date)
NIGHTS = [DAY - timedelta(2), DAY - timedelta(1), DAY]


@pytest.fixture(scope="module")
def metastore(tmp_path_factory):
    """Hive's own server, from the jars that come with Spark."""
    folder, port = tmp_path_factory.mktemp("metastore"), free_port()
    settings = {
        "log4j.configurationFile": "org/apache/spark/log4j2-defaults.properties",
        "hive.metastore.schema.verification": "false",
        "datanucleus.schema.autoCreateAll": "true",
        "hive.metastore.warehouse.dir": f"file:{folder}/tables",
    }
    command = [f"{os.environ['JAVA_HOME']}/bin/java", *QUICK_JAVA.split()]
    command += ["-cp", f"{os.environ['SPARK_HOME']}/jars/*"]
    command += [f"-D{key}={value}" for key, value in settings.items()]
    command += ["org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", str(port)]
    with background(*command, log=folder / "server.log", cwd=folder):
        patiently(socket.create_connection)(("127.0.0.1", port)).close()
        yield f"thrift://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def folders(metastore, tmp_path_factory):
    """One config that reads by name and registers its tables, and one that reads files."""
    root = tmp_path_factory.mktemp("shop")
    jars = package_jars(f"org.apache.iceberg:iceberg-spark-runtime-{INSTALLED}_{scala()}:1.12.0")
    spark = QUICK_SPARK | {
        "jars": ",".join(map(str, jars)),
        "hadoop.hive.metastore.uris": metastore,
        "hadoop.iceberg.engine.hive.lock-enabled": "false",
        "sql.warehouse.dir": f"{root}/hive",
        "sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "sql.catalog.lake.type": "hive",
        "sql.catalog.lake.uri": metastore,
    }
    fields = TINY["fields"] | {"categorical": ["colour", "age"], "counter_windows": [7]}
    dimensions = [
        {"table": "shop.items", "key": "item"},
        {"table": "lake.shop.users", "key": "user"},
    ]
    sections = TINY | {"spark": spark, "fields": fields, "dimensions": dimensions}
    by_name = {"path": None, "table": "lake.shop.impressions", "position": "slot"}
    write_config(root / "named", by_name, catalog="dib", **sections)
    write_config(root / "files", {"path": "log", "position": "slot"}, **sections)
    return root / "named", root / "files"


@pytest.fixture(scope="module")
def session(folders):
    spark = open_warehouse(Project(folders[0] / "dib.yaml").config).spark
    spark.sql("CREATE SCHEMA shop")
    items = "SELECT id AS item, string(id % 3) AS colour FROM range(20)"
    spark.sql(f"CREATE TABLE shop.items STORED AS TEXTFILE AS {items}")
    users = "SELECT id AS user, id % 4 AS age FROM range(30)"
    spark.sql(f"CREATE TABLE lake.shop.users USING iceberg AS {users}")
    writer = spark.createDataFrame(LOG[LOG.day < NIGHTS[0]]).writeTo("lake.shop.impressions")
    writer = writer.using("iceberg").tableProperty("write.delete.mode", "merge-on-read")
    writer.partitionedBy(F.days("time")).create()
    return spark


def test_three_nights_from_iceberg_equal_those_from_files(session, folders):
    named, files = (Project(folder / "dib.yaml") for folder in folders)
    session.createDataFrame(LOG[LOG.day < NIGHTS[0]]).write.parquet(files.config.log.path)
    for night in NIGHTS:
        rows = session.createDataFrame(LOG[LOG.day == night])
        rows.write.parquet(files.config.log.path, "append")
        read = [] if night == NIGHTS[0] else session.table("lake.shop.impressions.files").collect()
        old = {path: Path(path).read_bytes() for path in (without_host(r.file_path) for r in read)}
        rows.writeTo("lake.shop.impressions").append()
        for path in old:  # a night must not open them
            Path(path).write_bytes(b"unreadable")
        named.run(night)
        files.run(night)
        for path, content in old.items():
            Path(path).write_bytes(content)

    assert contents(folders[0] / "warehouse") == contents(folders[1] / "warehouse")
    assert set(table(folders[0], "predictions").event_date) == set(NIGHTS)
    registered = {each.name for each in session.catalog.listTables("dib")}
    assert registered == set(open_warehouse(named.config).tables())
    assert session.table("dib.predictions").count() == sum(LOG.day >= NIGHTS[0])


def test_a_listed_snapshot_stays_as_it_was_and_a_deleted_user_goes_from_every_day(session, folders):
    project = Project(folders[0] / "dib.yaml")
    (listed,) = list_files(project.config.log, "log")
    before = session.table("lake.shop.impressions").count()
    session.sql("DELETE FROM lake.shop.impressions WHERE user = 3")
    assert session.table("lake.shop.impressions.delete_files").count()
    assert read_table(session, listed, {}).count() == before
    project.run(DAY, "ingest")
    assert len(table(folders[0], "events")) == sum(LOG.user != 3) < before
