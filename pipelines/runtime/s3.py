"""One set of credentials for both S3 clients: Hadoop for tables, and s3fs for plain files."""

import os
import re
from collections.abc import Iterable, Mapping

from pyspark import SparkConf, SparkContext

from pipelines.runtime import storage
from pipelines.runtime.errors import DibError

FILE_SYSTEM = "org.apache.hadoop.fs.s3a.S3AFileSystem"
PREFIX = "spark.hadoop.fs.s3a."
VARIABLES = {
    "access.key": "AWS_ACCESS_KEY_ID",
    "secret.key": "AWS_SECRET_ACCESS_KEY",
    "session.token": "AWS_SESSION_TOKEN",
    "endpoint": "AWS_ENDPOINT_URL",
    "endpoint.region": "AWS_DEFAULT_REGION",
}
# In AWS's own tools these win over the ones above.
SYNONYMS = {"endpoint": "AWS_ENDPOINT_URL_S3", "endpoint.region": "AWS_REGION"}


def connect(settings: Mapping[str, str], locations: Iterable[str]) -> bool:
    """Whether any location is on S3. If so, it is reachable through `storage` from now on."""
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
    """Set AWS's variables. `spark-submit`'s flags win over `settings`, and both over them."""
    conf = {f"spark.{key.removeprefix('spark.')}": value for key, value in settings.items()}
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        SparkContext._ensure_initialized()
    conf |= dict(SparkConf().getAll())
    given = {key: value for key in VARIABLES if (value := conf.get(PREFIX + key))}
    if "://" not in given.get("endpoint", "://"):  # Hadoop takes a bare host name
        is_plain = conf.get(f"{PREFIX}connection.ssl.enabled", "").lower() == "false"
        given["endpoint"] = f"{'http' if is_plain else 'https'}://{given['endpoint']}"
    if "access.key" in given:
        os.environ.pop(VARIABLES["session.token"], None)  # it belongs to another key
    for key, name in VARIABLES.items():
        synonym = SYNONYMS.get(key, name)
        if value := given.get(key) or os.environ.get(synonym):
            os.environ.update({name: value, synonym: value})


def variables() -> dict[str, str]:
    """What s3fs needs in another process."""
    names = [*VARIABLES.values(), *SYNONYMS.values()]
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def spark_defaults() -> dict[str, str]:
    """The same for Hadoop, which is also taught `s3://`."""
    found = variables()
    conf = {PREFIX + key: found[name] for key, name in VARIABLES.items() if name in found}
    if f"{PREFIX}endpoint" in conf:  # as s3fs does: such a server has no host name for each bucket
        conf[f"{PREFIX}path.style.access"] = "true"
    return conf | {
        "spark.hadoop.fs.s3.impl": FILE_SYSTEM,
        "spark.hadoop.fs.AbstractFileSystem.s3.impl": "org.apache.hadoop.fs.s3a.S3A",
    }
