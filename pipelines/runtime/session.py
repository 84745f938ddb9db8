"""Starts and configures the Spark session, whether `dib` or `spark-submit` started the process."""

import logging
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from urllib.parse import unquote

from py4j.java_gateway import JavaObject, JVMView
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from pipelines.runtime import s3
from pipelines.runtime.console import SPARK_LOG
from pipelines.runtime.errors import DibError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.runtime.jars import CACHE, avro_package, delta_package, package_jars, s3_package
from pipelines.runtime.spark_versions import INSTALLED, refuse_connect, release

# Results depend on these. A value that does not parse must become null, to be rejected by row.
REQUIRED = {
    "spark.sql.ansi.enabled": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.javaCharsets": "true",
    "spark.sql.legacy.codingErrorAction": "true",
    "spark.sql.csv.parser.columnPruning.enabled": "false",
    "spark.sql.csv.filterPushdown.enabled": "false",
    "spark.sql.json.filterPushdown.enabled": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.variable.substitute": "false",  # or `${x}` in a path would not stay text
    "fs.defaultFS": "file:///",  # a bare path is a local one to Python, on YARN too
}
DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
DEFAULTS = {
    "spark.app.name": "dib",
    "spark.driver.maxResultSize": "0",  # dib's own limits bound what it collects
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.databricks.delta.snapshotPartitions": "1",
    # Every read is by day, so statistics on other columns would only slow the writes.
    "spark.databricks.delta.stats.collect": "false",
    "spark.databricks.delta.writeChecksumFile.enabled": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    # The JVM never compiles a longer method, and wide rows make long ones.
    "spark.sql.codegen.hugeMethodLimit": "8000",
    # Every sort and hash table starts with a page. At the default 64 MB, the garbage collector
    # spends a sixth of a small run copying pages that are nearly empty.
    "spark.buffer.pageSize": "4m",
    "spark.sql.codegen.cache.maxEntries": "1000",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    # A Python worker holds one row group of `features` at a time.
    "spark.hadoop.parquet.block.row.count.limit": str(2**17),
    "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold": "64m",
    # Each plan is described anew whenever a stage of it ends, and wide rows make long plans.
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "20000",
    "spark.ui.showConsoleProgress": "false",
}
TIME_ZONE = "spark.sql.session.timeZone"
# These print analysis errors that we catch and explain.
QUERY_LOGGERS = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")
JAVA_OPTIONS = (
    "-XX:+UseParallelGC -Xms2g -XX:+UseTransparentHugePages -XX:ReservedCodeCacheSize=512m",
    "-XX:MetaspaceSize=512m",  # or loading Spark's classes sets off full collections
    "-Xlog:disable -Xlog:all=warning,cds*=off:stderr",  # by default warnings go to standard output
    # These thresholds are ten times Java's defaults. Optimising the query planner's code would take
    # up a core, and never pay that back.
    "-XX:Tier4InvocationThreshold=50000 -XX:Tier4MinInvocationThreshold=6000",
    "-XX:Tier4CompileThreshold=150000 -XX:Tier4BackEdgeThreshold=400000",
)
LOCAL_DEFAULTS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.daemon.module": "pipelines.worker_daemon",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
    # Spark would list over 32 files with a task for each.
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(os.cpu_count() or 1),
}


def start_spark(
    settings: Mapping[str, str], workers: int, locations: Iterable[str] = ()
) -> SparkSession:
    """Return the active Spark session, or start one with Delta and, if need be, S3's client.

    `spark-submit`'s flags override the config's `settings`, which override our defaults. By default
    Spark runs locally, with a task slot for each core and at least `workers` slots. `locations` are
    the paths that the run reads and writes, which show whether S3 is needed.
    """
    refuse_connect()
    if running := SparkSession.getActiveSession():
        return running
    from_config = {f"spark.{key.removeprefix('spark.')}": value for key, value in settings.items()}
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        check_java()
        slots = max(len(os.sched_getaffinity(0)), workers)
        launch = {
            "spark.master": f"local[{slots}]",
            "spark.driver.memory": "4g",
            "spark.driver.defaultJavaOptions": " ".join([*JAVA_OPTIONS, class_archive_options()]),
        } | from_config
        # These go on the JVM's command line, where anyone could read Hadoop's credentials.
        public = [item for item in launch.items() if not item[0].startswith("spark.hadoop.")]
        with stderr_to_log():
            SparkContext._ensure_initialized(conf=SparkConf().setAll(public))
    SparkContext._ensure_initialized()

    explicit = from_config | dict(SparkConf().getAll())
    is_local = is_one_process(explicit.get("spark.master", "local"))
    conf = DEFAULTS | (LOCAL_DEFAULTS if is_local else {}) | explicit
    extensions = [*conf.get("spark.sql.extensions", "").split(","), DELTA_EXTENSION]
    conf["spark.sql.extensions"] = ",".join(dict.fromkeys(filter(None, map(str.strip, extensions))))
    if resource("hive-site.xml") or any("hive.metastore" in key for key in conf):
        conf.setdefault("spark.sql.catalogImplementation", "hive")
    jars = add_to_class_path(DELTA_EXTENSION, delta_package())
    if on_s3 := s3.connect(settings, locations):
        conf = s3.spark_defaults() | conf
        hadoop = jvm().org.apache.hadoop.util.VersionInfo.getVersion()
        jars += add_to_class_path(s3.FILE_SYSTEM, s3_package(hadoop))
    if jars and not is_local:
        conf["spark.jars"] = ",".join(filter(None, [conf.get("spark.jars"), *jars]))
    spark = SparkSession.builder.config(map=dict(conf)).getOrCreate()
    if on_s3:
        # This travels with each task. `spark.executorEnv` would be written into launch scripts.
        spark.sparkContext.environment.update(s3.variables())
    spark.sparkContext.setLogLevel(conf.get("spark.log.level", "WARN"))
    return spark


def class_archive_options() -> str:
    """Return the Java options that keep Spark's parsed classes in the user's cache.

    The JVM writes the archive when it first ends, and again if Java or Spark's jars have changed.
    Java 17 ignores the options.
    """
    archive = CACHE / f"classes-{fingerprint(sys.prefix, INSTALLED)}.jsa"
    file = shlex.quote(f"-XX:SharedArchiveFile={archive}")
    return f"-XX:+IgnoreUnrecognizedVMOptions -XX:+AutoCreateSharedArchive {file}"


def is_one_process(master: str) -> bool:
    """Return whether the master is `local` or `local[...]`. `local-cluster[...]` has executors."""
    return master.partition("[")[0] == "local"


def check_java() -> None:
    """Fail clearly if there is no Java where Spark will look for it.

    Spark's own error would only say that a gateway process exited.
    """
    home = os.environ.get("JAVA_HOME")
    if not shutil.which(f"{home}/bin/java" if home else "java"):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        fix = f"install Java {release().java}, or point JAVA_HOME at it"
        raise DibError(f"there is no Java {where}; {fix}")


@contextmanager
def settings_restored() -> Iterator[None]:
    """Undo, when the block ends, what `prepare` and `s3.connect` have changed within it.

    A caller who shares the session and the process then finds them as they were.
    """
    refuse_connect()
    session, keys = SparkSession.getActiveSession(), (*REQUIRED, TIME_ZONE)
    settings = {key: session.conf.get(key, None) for key in keys} if session else {}
    silenced = {name: logging.getLogger(name).disabled for name in QUERY_LOGGERS}
    variables = s3.variables()
    try:
        yield
    finally:
        for name in s3.variables():
            del os.environ[name]
        os.environ.update(variables)
        for name, was_disabled in silenced.items():
            logging.getLogger(name).disabled = was_disabled
        if session := SparkSession.getActiveSession():
            for key in keys:
                if (value := settings.get(key)) is not None:
                    session.conf.set(key, value)
                else:
                    session.conf.unset(key)


def prepare(spark: SparkSession, timezone: str) -> None:
    """Apply the settings that results depend on, and silence Spark's logs of query errors.

    Without the package delta-spark, Delta's Python API is taken from Delta's own jar.
    """
    for key, value in (REQUIRED | {TIME_ZONE: timezone}).items():
        spark.conf.set(key, value)
    for name in QUERY_LOGGERS:
        logging.getLogger(name).disabled = True
    if not find_spec("delta") and (module := resource("delta/tables.py")):
        sys.path.append(unquote(module.removeprefix("jar:file:").partition("!")[0]))


def add_to_class_path(class_name: str, package: str) -> list[str]:
    """Add the package's jars to the driver's class path, and return their URLs.

    If the class `class_name` is already there, nothing is added.
    """
    if resource(f"{class_name.replace('.', '/')}.class"):
        return []
    jars = [jar.as_uri() for jar in package_jars(package)]
    for jar in jars:
        class_loader().addURL(jvm().java.net.URL(jar))
    return jars


def add_avro(spark: SparkSession) -> None:
    """Give the running session Spark's Avro reader, unless it has it."""
    if not resource("org/apache/spark/sql/v2/avro/AvroDataSourceV2.class"):
        for jar in package_jars(avro_package()):
            spark.sql(f"ADD JAR '{jar.as_uri()}'")


def resource(name: str) -> str | None:
    """Return the URL of a file on the driver's class path, or None if there is no such file."""
    url = class_loader().getResource(name)
    return url and url.toString()


def class_loader() -> JavaObject:
    return jvm().java.lang.Thread.currentThread().getContextClassLoader()


def halt_spark() -> None:
    """End the driver's JVM at once, so that it writes nothing more."""
    with suppress(Py4JError, ConnectionError):  # it ends before it can answer
        jvm().java.lang.Runtime.getRuntime().halt(1)


def jvm() -> JVMView:
    assert SparkContext._jvm is not None
    return SparkContext._jvm


@contextmanager
def stderr_to_log() -> Iterator[None]:
    """Send standard error to `SPARK_LOG` within the block.

    A JVM that is started in the block keeps that file as its standard error afterwards.
    """
    terminal = os.dup(2)
    SPARK_LOG.touch(0o600)
    with SPARK_LOG.open("ab") as log:
        os.dup2(log.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(terminal, 2)
        os.close(terminal)
