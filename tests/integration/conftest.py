"""A packed environment, and a Spark that knows nothing of the checkout. All is on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import urlopen

import psutil
import pyspark
import pytest
from tenacity import retry, stop_after_delay, wait_fixed

from tests.conftest import QUICK_JAVA
from tests.pipeline.logs import DAY

CHECKOUT = Path(__file__).resolve().parents[2]
TINY = {
    "fields": {"categorical": ["device"], "counter_windows": [], "recent_clicks": 0},
    "train": {"epochs": 2},
    "recommend": {"exclude": "none"},
}
patiently = retry(stop=stop_after_delay(180), wait=wait_fixed(0.5), reraise=True)


def run(*command, **options) -> str:
    """The output of a command that must succeed."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def service(name: str) -> Path:
    """The programs of an environment in conf/services."""
    folder = CHECKOUT / "conf/services"
    pixi = os.environ.get("PIXI_EXE") or pytest.fail("run these with `./pixiw run integration`")
    run(pixi, "install", "--manifest-path", folder / "pixi.toml", "--environment", name)
    return folder / ".pixi/envs" / name / "bin"


def on_spark(environment: str, *command, **options) -> str:
    """The output of a command in one of pixi's environments for another Spark."""
    ours = ("PYSPARK_", "SPARK_", "PYTEST_", "PIXI_", "CONDA_", "JAVA_HOME", "LD_PRELOAD")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return run(CHECKOUT / "pixiw", "run", "-e", environment, *command, env=variables, **options)


def zone_where_it_is(hour: int) -> str:
    """A time zone whose clock now shows this hour."""
    return f"Etc/GMT{(datetime.now(UTC).hour - hour + 12) % 24 - 12:+}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def background(*command, log: Path, **options):
    with log.open("wb") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    """For gigabytes, which pytest would keep."""
    folder = tmp_path_factory.mktemp("large")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def archive(scratch) -> Path:
    if made := os.environ.get("DIB_ARCHIVE"):
        return Path(made).resolve()
    run(CHECKOUT / "pixiw", "run", "pack", "--out", scratch / "dib-env.tar.gz")
    return scratch / "dib-env.tar.gz"


@pytest.fixture(scope="session")
def unpacked(archive, scratch) -> Path:
    (scratch / "dib").mkdir()
    run("tar", "-xf", archive, "-C", scratch / "dib")
    return scratch / "dib"


@pytest.fixture(scope="session")
def host(scratch) -> dict[str, str]:
    """The variables of a host that has Java and Spark, and no dib."""
    spark, installed = scratch / "spark", Path(pyspark.__file__).parent
    for part in ("bin", "jars", "python/lib"):
        shutil.copytree(installed / part, spark / part)
    (spark / "conf").mkdir()
    (spark / "conf/spark-defaults.conf").write_text("spark.sql.shuffle.partitions 2\n")
    return {
        "PATH": f"{spark}/bin:/usr/bin:/bin",
        "HOME": str(scratch),
        "XDG_CACHE_HOME": str(scratch / "cache"),
        "SPARK_HOME": str(spark),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_DIRS": str(scratch / "local"),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "JAVA_HOME": os.environ["JAVA_HOME"],
        "JAVA_TOOL_OPTIONS": QUICK_JAVA,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@dataclass
class Submission:
    """What was seen of an application: from outside while it ran, and in Spark's event log."""

    output: str = ""
    events: list[dict] = field(default_factory=list)
    commands: set[str] = field(default_factory=set)
    addresses: set[str] = field(default_factory=set)
    loaded: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by Python

    def watch(self, name: str, parent: psutil.Process) -> None:
        with suppress(psutil.Error, OSError):
            for process in [parent, *parent.children(recursive=True)]:
                self.commands.add(" ".join(process.cmdline()))
                sockets = process.net_connections("tcp")
                self.addresses |= {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
                if process.name().startswith("python"):
                    maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
                    self.loaded[name] |= {line[line.index("/") :] for line in maps if "/" in line}

    def of_kind(self, kind: str) -> list[dict]:
        return [event for event in self.events if event["Event"] == f"SparkListener{kind}"]

    @property
    def conf(self) -> dict[str, str]:
        return self.of_kind("EnvironmentUpdate")[-1]["Spark Properties"]


@dataclass
class Cluster:
    url: str
    workers: dict[str, psutil.Process]
    unpacked: Path
    host: dict[str, str]

    def submit(self, config: Path, *flags: str, **variables: str) -> Submission:
        """Without `--archives`, executors use the driver's unpacked copy."""
        seen, folder = Submission(), config.parent
        (folder / "events").mkdir()
        conf = {
            "pyspark.driver.python": self.unpacked / "bin/python",
            "pyspark.python": f"{'./dib' if '--archives' in flags else self.unpacked}/bin/python",
            "ui.enabled": "false",
            "eventLog.enabled": "true",
            "eventLog.dir": folder / "events",
            "eventLog.compress": "false",
            "eventLog.rolling.enabled": "false",
        }
        command = [
            *("spark-submit", "--master", self.url, *flags),
            *(word for key, value in conf.items() for word in ("--conf", f"spark.{key}={value}")),
            *(self.unpacked / "jobs/run.py", "--conf", config, "--date", str(DAY)),
        ]
        log, deadline = folder / "driver.log", time.monotonic() + 1800
        with background(*command, log=log, env=self.host | variables, cwd=folder) as driver:
            while driver.poll() is None and time.monotonic() < deadline:
                for name, process in (self.workers | {"driver": driver}).items():
                    seen.watch(name, process)
                time.sleep(2)
        seen.output = log.read_text()
        assert driver.returncode == 0, seen.output[-6000:]
        (events,) = (folder / "events").glob("app-*")
        seen.events = [json.loads(line) for line in events.read_text().splitlines()]
        return seen


@pytest.fixture
def cluster(host, unpacked, scratch, tmp_path):
    """A standalone master, and two workers of one core each."""
    port, page = free_port(), free_port()
    url, work = f"spark://127.0.0.1:{port}", scratch / tmp_path.name

    def daemon(name, kind, *flags):
        command = ["spark-class", f"org.apache.spark.deploy.{kind}", "--host", "127.0.0.1", *flags]
        return background(*command, log=tmp_path / f"{name}.log", env=host, cwd=tmp_path)

    @patiently
    def wait_for_workers():
        with urlopen(f"http://127.0.0.1:{page}/json/") as answer:
            assert json.load(answer)["aliveworkers"] == 2

    with ExitStack() as stack:
        ports = ("--port", str(port), "--webui-port", str(page))
        stack.enter_context(daemon("master", "master.Master", *ports))
        size = ("--cores", "1", "--memory", "2g", "--webui-port", "0")
        workers = {
            name: stack.enter_context(
                daemon(name, "worker.Worker", *size, "--work-dir", work / name, url)
            )
            for name in ("first", "second")
        }
        wait_for_workers()
        yield Cluster(url, workers, unpacked, host)
