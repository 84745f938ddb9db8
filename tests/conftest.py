import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

# Two test processes share the cores, and threads that wait for each other would crawl.
os.environ["OMP_NUM_THREADS"] = "1"

QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"
# Tiny data never repays compiling or planning again. The tests of a cluster and of pip keep
# Spark's defaults.
QUICK_SPARK = {
    "driver.extraJavaOptions": QUICK_JAVA,
    "sql.shuffle.partitions": "1",
    "sql.adaptive.enabled": "false",
    "sql.codegen.wholeStage": "false",
}

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Group the tests that share a costly fixture, and start the longest groups first."""

    def group(item):
        if item.path.parent.name == "integration":
            return "packed" if "archive" in item.fixturenames else item.path.stem
        return "spark" if "shared_spark" in item.fixturenames else None

    for item in filter(group, items):
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(
        key=lambda item: group(item) not in ("spark", "packed", "test_drill", "test_install")
    )


@pytest.fixture(scope="session")
def shared_spark():
    from pipelines.runtime.session import start_spark

    # Without Arrow, which older releases leave off, a missing text in pandas becomes "NaN".
    settings = {"master": "local[2]", "sql.execution.arrow.pyspark.enabled": "true"}
    return start_spark(settings | QUICK_SPARK, workers=2)


@pytest.fixture
def spark(shared_spark):
    from pipelines.runtime.session import prepare

    prepare(shared_spark, "UTC")
    return shared_spark


@pytest.fixture(scope="session")
def built(shared_spark, tmp_path_factory):
    from tests.pipeline.logs import click_log
    from tests.pipeline.whole import build

    folder = tmp_path_factory.mktemp("nightly") / "it's a folder"
    build(folder, click_log())
    return folder


@pytest.fixture
def copy(built, tmp_path):
    return Path(shutil.copytree(built, tmp_path / "copy"))
