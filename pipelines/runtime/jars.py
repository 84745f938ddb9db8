"""The jars that Spark does not ship, fetched once into the user's cache."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark
from packaging.version import Version
from pyspark.find_spark_home import _find_spark_home

from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError
from pipelines.runtime.spark_versions import release, scala

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dib")
PACKED = Path("share/dib")  # within a packed environment, whose hosts may not reach Maven
# Where Debian and Red Hat keep the certificates that the machine trusts, a company proxy's among
# them. A Java from conda does not look there.
TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))
SHIPPED_WITH_SPARK = (
    "com.fasterxml.jackson.core:jackson-core",
    "com.fasterxml.jackson.core:jackson-databind",
    "com.fasterxml.jackson.datatype:jackson-datatype-jdk8",
    "org.apache.hadoop:hadoop-client-api",
    "org.apache.hadoop:hadoop-client-runtime",
    "org.apache.logging.log4j:log4j-api",
    "org.apache.logging.log4j:log4j-slf4j2-impl",
    "org.apache.parquet:parquet-hadoop",
    "org.roaringbitmap:RoaringBitmap",
    "org.slf4j:slf4j-api",
)


def delta_package() -> str:
    """Return the Maven coordinates of the Delta jar that fits the installed Spark."""
    return release().delta.format(scala=scala())


def avro_package() -> str:
    """Return the Maven coordinates of Spark's Avro reader, which Spark does not ship."""
    return f"org.apache.spark:spark-avro_{scala()}:{Version(pyspark.__version__).base_version}"


def s3_package(hadoop: str) -> str:
    """Return the Maven coordinates of Hadoop's S3 client, which brings the AWS SDK with it.

    `hadoop` must be exactly the version of Hadoop that Spark has.
    """
    return f"org.apache.hadoop:hadoop-aws:{hadoop}"


def package_jars(package: str) -> list[Path]:
    """Return the jars of a Maven package and its dependencies, and fetch them if need be.

    They are looked for in a packed environment first, and then in the user's cache.
    """
    name = package.replace(":", "-")
    packed = sys.prefix / PACKED / name
    folder = packed if packed.exists() else CACHE / name
    if not folder.exists():
        say(f"Fetching {package} (once)")
        fetch(package, folder)
    # Ivy also brings older copies of Jackson's and Google's annotations, which Spark has.
    return sorted(jar for jar in folder.glob("*.jar") if not jar.name.startswith("com."))


def fetch(package: str, folder: Path) -> None:
    """Download the package's jars into `folder`.

    This submits an empty script with `--packages`, so that Spark's own Ivy settings apply.
    """
    if not (os.environ.get("SPARK_HOME") or Path(pyspark.__file__).exists()):
        raise DibError(  # as in a container of YARN, which has PySpark only as a zip file
            f"Spark lacks {package}, which cannot be fetched here; give it to spark-submit with "
            "--packages, or pack dib with it"
        )
    CACHE.mkdir(parents=True, exist_ok=True)
    trust = [f"-Djavax.net.ssl.trustStore={store}" for store in TRUST_STORES if store.exists()]
    java_options = " ".join([*trust[:1], os.environ.get("JAVA_TOOL_OPTIONS", "")])
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        script = Path(scratch, "empty.py")
        script.touch()
        command = [
            str(Path(_find_spark_home(), "bin", "spark-submit")),
            *("--master", "local", "--deploy-mode", "client"),
            *("--packages", package),
            *("--exclude-packages", ",".join(SHIPPED_WITH_SPARK)),
            *("--conf", f"spark.jars.ivy={scratch}"),
            str(script),
        ]
        environment = os.environ | {"JAVA_TOOL_OPTIONS": java_options}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode:
            log = CACHE / "fetch.log"
            log.write_text(result.stdout + result.stderr)
            raise DibError(f"could not fetch {package} from Maven; see {log}")
        try:
            Path(scratch, "jars").rename(folder)
        except OSError:
            if not folder.exists():  # else another run fetched it meanwhile
                raise
