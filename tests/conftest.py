import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_spark():
    from pipelines.session import start_spark

    # Tiny data never repays the optimising compiler.
    quick = {"driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"}
    return start_spark({"master": "local[2]", "sql.shuffle.partitions": "2", **quick}, workers=2)


@pytest.fixture
def spark(shared_spark):
    from pipelines.session import prepare

    prepare(shared_spark, "UTC")
    return shared_spark
