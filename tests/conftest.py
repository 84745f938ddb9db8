import shutil
from pathlib import Path

import pytest
from hypothesis import settings

QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"
# Tiny data never repays compiling or planning again. The tests on a cluster keep Spark's defaults.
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
    """Give one process all the tests that need Spark, so that they share a session."""
    for item in items:
        if "shared_spark" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("spark"))


@pytest.fixture(scope="session")
def shared_spark():
    from pipelines.runtime.session import start_spark

    return start_spark({"master": "local[2]", **QUICK_SPARK}, workers=2)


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
