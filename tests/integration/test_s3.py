"""The warehouse and the log on S3, which moto serves."""

import io
import json
import os
import sys
import uuid
from unittest.mock import patch

import pandas as pd
import pytest
import s3fs
from deltalake import DeltaTable

from pipelines.io.sources.listing import list_files
from pipelines.io.sources.settings import Source
from pipelines.runtime import jars, s3, s3_client, storage
from pipelines.runtime.session import settings_restored
from tests.conftest import QUICK_SPARK
from tests.integration.conftest import (
    QUICK_JAVA,
    TINY,
    background,
    free_port,
    patiently,
    run,
    service,
)
from tests.pipeline.logs import DAY, click_log, write_config

KEY, SECRET = "test-key", "not-for-anyone-to-see"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("moto") / "moto.log"
    command = [service("s3") / "moto_server", "--host", "127.0.0.1", "--port", str(port)]
    with background(*command, log=log, env={}):
        patiently(client(f"http://127.0.0.1:{port}").ls)("")
        yield f"http://127.0.0.1:{port}"


def client(endpoint: str) -> s3fs.S3FileSystem:
    """Someone else's."""
    return s3fs.S3FileSystem(
        key=KEY, secret=SECRET, endpoint_url=endpoint, use_listings_cache=False
    )


def credentials(endpoint: str) -> dict[str, str]:
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "us-east-1",
    }


@pytest.fixture
def bucket(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    client(endpoint).mkdir(name := f"dib-{uuid.uuid4().hex[:8]}")
    return name


def table(endpoint: str, url: str) -> pd.DataFrame:
    options = credentials(endpoint) | {"AWS_ALLOW_HTTP": "true"}
    return DeltaTable(url, storage_options=options).to_pyarrow_table().to_pandas()


def test_what_others_write_and_remove_is_seen_at_once(endpoint, bucket, monkeypatch):
    for name, value in credentials(endpoint).items():
        monkeypatch.setenv(name, value)
    other, folder = client(endpoint), f"s3a://{bucket}/folder"
    fs, path = storage.filesystem(folder)

    def listings():
        return [fs.ls(path), fs.glob(f"{path}/*"), fs.find(path)]

    storage.write(f"{folder}/a.csv", b"a")
    assert listings() == [[f"{path}/a.csv"]] * 3
    (before,) = list_files(Source(path=folder), "log")

    other.pipe_file(f"{path}/a.csv", b"b")
    assert list_files(Source(path=folder), "log")[0].stamp != before.stamp

    other.pipe_file(f"{path}/b.csv", b"b")
    other.rm_file(f"{path}/a.csv")
    assert listings() == [[f"{path}/b.csv"]] * 3
    assert not storage.exists(f"{folder}/a.csv")

    other.call_s3("put_object", Bucket=bucket, Key="folder/made by hadoop/")
    storage.remove(folder)
    assert not storage.exists(folder)


def test_a_write_is_one_put(endpoint, bucket, monkeypatch):
    for name, value in credentials(endpoint).items():
        monkeypatch.setenv(name, value)
    other = client(endpoint)
    other.make_bucket_versioned(bucket)  # so that a draft would leave a trace
    storage.write(f"s3://{bucket}/file", b"whole")
    history = other.call_s3("list_object_versions", Bucket=bucket)
    assert [version["Key"] for version in history["Versions"]] == ["file"]


def test_plain_files_get_the_key_and_the_role_that_hadoop_has(endpoint, bucket, monkeypatch):
    for name, value in (
        credentials(endpoint) | dict.fromkeys(s3_client.VARIABLES.values(), "")
    ).items():
        monkeypatch.setenv(name, value)
    settings = {
        "server-side-encryption-algorithm": "SSE-KMS",
        "encryption.key": "our-key",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider",
        "assumed.role.arn": "arn:aws:iam::123456789012:role/nightly",
    }
    with settings_restored():
        s3.connect({f"hadoop.fs.s3a.{k}": v for k, v in settings.items()}, [f"s3://{bucket}/file"])
        storage.write(f"s3://{bucket}/file", b"whole")
        with storage.open_file(f"s3://{bucket}/streamed", "wb") as file:
            file.write(b"whole")
        signer = storage.filesystem(f"s3://{bucket}")[0].url(f"{bucket}/file")
    assert KEY not in signer and "ASIA" in signer  # how a role's temporary key begins
    for name in ("file", "streamed"):
        head = client(endpoint).call_s3("head_object", Bucket=bucket, Key=name)
        assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", "our-key")


def test_reading_a_little_of_a_file_fetches_little(endpoint, bucket, monkeypatch):
    for name, value in credentials(endpoint).items():
        monkeypatch.setenv(name, value)
    storage.write(f"s3://{bucket}/file", bytes(2**22))
    with (
        patch("s3fs.core._fetch_range", wraps=s3fs.core._fetch_range) as fetch,
        storage.open_file(f"s3://{bucket}/file") as file,
    ):
        file.read(10)
    assert [call.args[4:6] for call in fetch.call_args_list] == [(0, 10)]


def test_the_config_alone_can_name_the_server_and_the_keys(endpoint, bucket, tmp_path):
    log, parquet = click_log(600), io.BytesIO()
    log.to_parquet(parquet)
    client(endpoint).pipe_file(f"{bucket}/a log/part=1/clicks.parquet", parquet.getvalue())
    spark = {
        "hadoop.fs.s3a.access.key": KEY,
        "hadoop.fs.s3a.secret.key": SECRET,
        # By name, or the SDK would choose path-style addresses unasked.
        "hadoop.fs.s3a.endpoint": endpoint.replace("http://127.0.0.1", "localhost"),
        "hadoop.fs.s3a.connection.ssl.enabled": False,
        "driver.extraJavaOptions": QUICK_JAVA,
    }
    source, warehouse = {"path": f"s3://{bucket}/a log"}, f"s3://{bucket}/warehouse"
    config = write_config(tmp_path, source, **TINY, warehouse=warehouse, spark=spark)

    dib = os.path.join(sys.prefix, "bin", "dib")
    output = run(dib, "ingest", "--conf", config, "--date", str(DAY))
    client(endpoint).pipe_file(left := f"{bucket}/warehouse/_exports/of a killed run/file", b"x")
    output += run(dib, "maintain", "--conf", config, "--keep-hours", "0")

    assert not client(endpoint).exists(left)
    assert len(table(endpoint, f"{warehouse}/events")) == len(log)
    assert SECRET not in output


def test_a_cluster_gets_the_keys_of_the_driver(endpoint, bucket, cluster, tmp_path):
    """The workers' hosts have no AWS variables. Delta is the user's; S3's jars are dib's."""
    log, fs = click_log(600), client(endpoint)
    for day, rows in log.groupby(log.time.dt.date):
        fs.pipe_file(f"{bucket}/log/{day}.csv", rows.to_csv(index=False).encode())
    source = {"path": f"s3a://{bucket}/log/*.csv", "position": "slot"}
    warehouse = f"s3a://{bucket}/warehouse"
    sections = TINY | {"train": {"epochs": 2, "workers": 2, "checkpoint_seconds": 0.5}}
    sections |= {"warehouse": warehouse, "spark": QUICK_SPARK}
    trust = [f"-Djavax.net.ssl.trustStore={path}" for path in jars.TRUST_STORES if path.exists()]

    seen = cluster.submit(
        write_config(tmp_path, source, **sections),
        *("--packages", jars.delta_package()),
        *("--exclude-packages", ",".join(jars.SHIPPED_WITH_SPARK)),
        *("--conf", "spark.python.daemon.module=pipelines.worker_daemon"),
        JAVA_TOOL_OPTIONS=" ".join([QUICK_JAVA, *trust[:1]]),
        XDG_CACHE_HOME=str(jars.CACHE.parent),
        **credentials(endpoint),
    )

    predictions = table(endpoint, f"{warehouse}/predictions")
    assert len(predictions) == (log.time.dt.date == DAY).sum()
    assert predictions.score.nunique() > 1
    assert len(table(endpoint, f"{warehouse}/recommendations"))
    (folder,) = table(endpoint, f"{warehouse}/models").path
    assert fs.exists(f"{folder}/model.safetensors")
    assert not any(fs.exists(f"{warehouse}/{n}") for n in ("_exports", "_checkpoints", "_claims"))

    shipped = seen.conf["spark.jars"].split(",")
    (delta,) = [jar for jar in shipped if "delta-spark" in jar]
    assert ".ivy" in delta
    assert any("hadoop-aws" in jar for jar in shipped)

    recorded = [table(endpoint, f"{warehouse}/{name}").to_csv() for name in ("runs", "models")]
    for text in [seen.output, json.dumps(seen.events), *seen.commands, *recorded]:
        assert SECRET not in text
