"""The other releases of Spark."""

import pytest

from tests.integration.conftest import CHECKOUT, on_spark


@pytest.mark.parametrize("environment", ["spark35", "spark42"])
def test_the_quick_tests_pass(environment, tmp_path):
    on_spark(environment, "pytest", "tests/pipeline", "--basetemp", tmp_path, cwd=CHECKOUT)


def test_a_night_runs_on_spark_4_0(tmp_path):
    tests = (f"tests/pipeline/test_{name}.py" for name in ("nightly", "file_kinds", "catalog"))
    on_spark("spark40", "pytest", *tests, "--basetemp", tmp_path, cwd=CHECKOUT)


def test_the_demo_runs_on_spark_4_1(tmp_path):
    output = on_spark("spark41", "dib", "demo", "--rows", "10000", cwd=tmp_path)
    assert "Debiasing closes" in output


@pytest.mark.parametrize("environment", ["spark35", "spark41"])
def test_a_metastore_and_iceberg(environment, tmp_path):
    """Iceberg has no build for a later Spark."""
    tests = "tests/integration/catalogs.py"
    on_spark(environment, "pytest", tests, "--basetemp", tmp_path, cwd=CHECKOUT)
