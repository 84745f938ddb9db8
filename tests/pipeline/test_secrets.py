import pytest

from pipelines import cli, nightly
from pipelines.runtime.errors import DibError
from pipelines.runtime.secrets import redact
from tests.pipeline.logs import DAY, write_config
from tests.pipeline.whole import dib


@pytest.mark.parametrize("kind", [DibError, RuntimeError])
def test_no_secret_reaches_a_message_or_the_kept_log(tmp_path, capsys, monkeypatch, kind):
    def fail(*_):
        raise kind(f"refused: {', '.join(secrets)}; see ftp://me:in/a-url@host/x and eu-north-1")

    secrets = ["in-the-config", "in-an-option", "in-a-flag", "in-the-environment"]
    spark = {"hadoop.fs.s3a.secret.key": secrets[0], "hadoop.fs.s3a.endpoint.region": "eu-north-1"}
    write_config(tmp_path, {"options": {"password": secrets[1]}}, spark=spark)
    monkeypatch.setenv("AWS_SESSION_TOKEN", secrets[3])
    monkeypatch.setattr(nightly, "run", fail)
    monkeypatch.setattr(cli, "SPARK_LOG", log := tmp_path / "spark.log")
    assert dib("run", tmp_path, "--date", DAY, "--set", f"spark.x.token={secrets[2]}") == 1
    for text in [capsys.readouterr().err, *([log.read_text()] if kind is RuntimeError else [])]:
        assert "refused: ***, ***, ***, ***; see ftp://me:***@host/x and eu-north-1" in text
        assert not any(secret in text for secret in secrets)


def test_only_the_secret_part_of_a_url_is_hidden():
    assert redact("https://t0k@h/x?user=a&password=b") == "https://***@h/x?user=a&password=***"
    text = "abfss://logs@account.example/a, spark://master:7077 and hdfs://name:8020/user/a@b"
    assert redact(text) == text
