"""One set of credentials for both S3 clients: Hadoop for tables, and s3fs for plain files."""

import os
import re
from collections.abc import Iterable, Mapping

from pyspark import SparkConf, SparkContext

from pipelines.runtime import s3_client, storage
from pipelines.runtime.errors import DibError

FILE_SYSTEM = "org.apache.hadoop.fs.s3a.S3AFileSystem"
PREFIX = "spark.hadoop.fs.s3a."
# Each of Hadoop's settings, without `PREFIX`, and the environment variable that means the same.
VARIABLES = {
    "access.key": "AWS_ACCESS_KEY_ID",
    "secret.key": "AWS_SECRET_ACCESS_KEY",
    "session.token": "AWS_SESSION_TOKEN",
    "endpoint": "AWS_ENDPOINT_URL",
    "endpoint.region": "AWS_DEFAULT_REGION",
    **s3_client.VARIABLES,
}
OLDER_KEYS = {
    "encryption.algorithm": "server-side-encryption-algorithm",
    "encryption.key": "server-side-encryption.key",
}
# In AWS's own tools, these variables override the ones above.
SYNONYMS = {"endpoint": "AWS_ENDPOINT_URL_S3", "endpoint.region": "AWS_REGION"}


def connect(settings: Mapping[str, str], locations: Iterable[str]) -> bool:
    """Set up S3's credentials if any location is on S3, and return whether one is.

    Each such location is tried once, so that a wrong endpoint fails at once. Afterwards `storage`
    can reach it.
    """
    if remote := [location for location in locations if location.startswith(storage.S3)]:
        export(settings)
    for location in remote:
        if re.match(r"\w+://[^/:]*:.*@", location):
            raise DibError("an S3 URL cannot hold credentials; set AWS_ACCESS_KEY_ID and the like")
        fs, path = storage.filesystem(location)
        try:
            fs.exists(path)  # Hadoop would retry for minutes
        except Exception as error:
            message = f"cannot reach {location}: {error}; check S3's credentials and endpoint"
            raise DibError(message) from None
    return bool(remote)


def export(settings: Mapping[str, str]) -> None:
    """Copy Spark's S3 settings into AWS's environment variables, where s3fs reads them.

    `spark-submit`'s flags override `settings`, and both override variables that are already set.
    """
    conf = {f"spark.{key.removeprefix('spark.')}": value for key, value in settings.items()}
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    conf |= dict(SparkConf().getAll())
    values = {k: conf.get(PREFIX + k) or conf.get(PREFIX + OLDER_KEYS.get(k, k)) for k in VARIABLES}
    configured = {key: value for key, value in values.items() if value}
    if (algorithm := configured.get("encryption.algorithm", "AES256")) not in s3_client.ALGORITHMS:
        known = ", ".join(s3_client.ALGORITHMS)
        raise DibError(f"dib cannot encrypt its files on S3 with {algorithm}; it has {known}")
    if "AssumedRole" not in conf.get(f"{PREFIX}aws.credentials.provider", ""):
        configured.pop("assumed.role.arn", None)  # Hadoop ignores it too
    if "://" not in configured.get("endpoint", "://"):  # Hadoop takes a bare host name
        is_plain = conf.get(f"{PREFIX}connection.ssl.enabled", "").lower() == "false"
        configured["endpoint"] = f"{'http' if is_plain else 'https'}://{configured['endpoint']}"
    if "access.key" in configured:
        os.environ.pop(VARIABLES["session.token"], None)  # it belongs to another key
    for key, name in VARIABLES.items():
        synonym = SYNONYMS.get(key, name)
        if value := configured.get(key) or os.environ.get(synonym):
            os.environ.update({name: value, synonym: value})


def variables() -> dict[str, str]:
    """Return the AWS environment variables that are set, which s3fs needs in another process."""
    names = [*VARIABLES.values(), *SYNONYMS.values()]
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def spark_defaults() -> dict[str, str]:
    """Return the Spark settings that give Hadoop the credentials and endpoint in AWS's variables.

    They also make Hadoop accept `s3://` as well as `s3a://`.
    """
    environment = variables()
    conf = {
        PREFIX + key: environment[name] for key, name in VARIABLES.items() if name in environment
    }
    if f"{PREFIX}endpoint" in conf:  # as s3fs does: such a server has no host name for each bucket
        conf[f"{PREFIX}path.style.access"] = "true"
    return conf | {
        "spark.hadoop.fs.s3.impl": FILE_SYSTEM,
        "spark.hadoop.fs.AbstractFileSystem.s3.impl": "org.apache.hadoop.fs.s3a.S3A",
    }
