"""What of the deployments needs no server. tests/integration runs them."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import typer

from pipelines.cli import app
from pipelines.runtime import s3
from pipelines.runtime.errors import DibError
from pipelines.stages import SUMMARIES
from pipelines.state import STAGES
from tests.pipeline.logs import make_config

ROOT = Path(__file__).parents[2]


def test_each_listed_stage_has_its_name_and_a_command():
    assert [stage.name for stage in STAGES] == list(SUMMARIES)
    assert set(SUMMARIES) < set(typer.main.get_command(app).commands)


def test_hadoop_is_given_the_aws_variables():
    given = {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_SESSION_TOKEN": "token",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_ENDPOINT_URL_S3": "http://127.0.0.1:2",
        "AWS_REGION": "eu-west-1",
    }
    with patch.dict(os.environ, given, clear=True):
        s3.export({})
        conf = {key.removeprefix(s3.PREFIX): value for key, value in s3.spark_defaults().items()}
    assert [conf[key] for key in s3.VARIABLES if key in conf] == [
        *("key", "secret", "token", "http://127.0.0.1:2", "eu-west-1")
    ]


def test_the_keys_of_the_config_replace_the_variables_and_their_token():
    old = {"AWS_ACCESS_KEY_ID": "old", "AWS_SESSION_TOKEN": "old", "AWS_ENDPOINT_URL_S3": "old"}
    new = {"access.key": "key", "secret.key": "secret", "endpoint": "localhost:1"}
    with patch.dict(os.environ, old, clear=True):
        s3.export({f"hadoop.fs.s3a.{key}": value for key, value in new.items()})
        assert s3.variables() == {
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_ENDPOINT_URL": "https://localhost:1",
            "AWS_ENDPOINT_URL_S3": "https://localhost:1",
        }


def test_a_dimension_alone_on_s3_counts(tmp_path):
    config = make_config(tmp_path, dimensions=[{"path": "s3://bucket/users.csv", "key": "user"}])
    assert "s3://bucket/users.csv" in config.locations


def test_credentials_in_a_url_are_refused_and_not_repeated():
    with pytest.raises(DibError, match="cannot hold credentials") as raised:
        s3.connect({}, ["s3a://key:hush/hush@bucket/warehouse"])
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("scheme", "package"), [("s3a", "s3fs"), ("gs", "gcsfs"), ("abfss", "adlfs")]
)
def test_a_missing_client_is_one_line(scheme, package):
    script = f"import sys; sys.modules['{package}'] = None; "
    script += "from pipelines.runtime import storage, errors\n"
    script += f"try: storage.exists('{scheme}://b/x')\nexcept errors.DibError as e: print(e)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.startswith(f"{scheme}:// needs the package {package}")
