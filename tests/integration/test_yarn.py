"""A run in cluster mode on YARN, with dynamic allocation, and HDFS as the default file system."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from pipelines.runtime.jars import CACHE, package_jars
from pipelines.runtime.spark_versions import shipped_version
from tests.conftest import QUICK_JAVA, QUICK_SPARK
from tests.integration.conftest import CHECKOUT, TINY, background, patiently, run
from tests.integration.hosts import network
from tests.pipeline.logs import DAY, click_log, table, write_config

DAEMONS = (
    "hdfs.server.namenode.NameNode",
    "hdfs.server.datanode.DataNode",
    "yarn.server.resourcemanager.ResourceManager",
    "yarn.server.nodemanager.NodeManager",
)


def write_settings(folder, address):
    settings = {
        "fs.defaultFS": f"hdfs://{address}:8020",
        "hadoop.tmp.dir": f"{folder}/data",
        "dfs.replication": 1,
        "dfs.datanode.hostname": address,
        "dfs.namenode.datanode.registration.ip-hostname-check": "false",
        "yarn.resourcemanager.hostname": address,
        "yarn.nodemanager.hostname": address,
        "yarn.nodemanager.log-dirs": f"{folder}/containers",
        "yarn.nodemanager.resource.memory-mb": 8192,
        "yarn.nodemanager.pmem-check-enabled": "false",
        "yarn.nodemanager.vmem-check-enabled": "false",
        "yarn.nodemanager.disk-health-checker.enable": "false",
        "yarn.scheduler.capacity.root.queues": "default",
        "yarn.scheduler.capacity.root.default.capacity": 100,
    }
    lines = (
        f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items()
    )
    text = f"<configuration>{''.join(lines)}</configuration>"
    for name in ("core-site", "hdfs-site", "yarn-site", "capacity-scheduler"):
        (folder / f"{name}.xml").write_text(text)


@pytest.fixture
def yarn(host, tmp_path):
    """Yields a function that runs a command on a host with Hadoop's own four servers."""
    (folder := tmp_path / "hadoop").mkdir()
    version = shipped_version("hadoop-client-api")
    servers = package_jars(f"org.apache.hadoop:hadoop-client-minicluster:{version}")
    servers += package_jars("org.bouncycastle:bcpkix-jdk18on:1.82")
    class_path = ":".join(map(str, [folder, *servers, f"{host['SPARK_HOME']}/jars/*"]))
    java = [
        f"{host['JAVA_HOME']}/bin/java",
        "-Xmx512m",
        "--add-opens=java.base/java.lang=ALL-UNNAMED",
    ]
    with network("yarn") as hosts, ExitStack() as stack:
        write_settings(folder, address := hosts.address("yarn"))
        variables = host | {"HADOOP_CONF_DIR": str(folder), "SPARK_LOCAL_IP": address}
        # Hadoop looks up the host's name, which must lead to this host.
        here = [
            *hosts.on("yarn"),
            "unshare",
            "--uts",
            "sh",
            "-c",
            f'hostname {address}; exec "$@"',
            "-",
        ]
        hadoop = [*here, *java, "-cp", class_path]
        run(*hadoop, f"org.apache.hadoop.{DAEMONS[0]}", "-format", env=variables)
        for daemon in DAEMONS:
            log = folder / f"{daemon.rpartition('.')[2]}.log"
            command = [*hadoop, f"org.apache.hadoop.{daemon}"]
            stack.enter_context(background(*command, log=log, env=variables, cwd=folder))
        shell = [*hadoop, "org.apache.hadoop.fs.FsShell"]
        patiently(run)(*shell, "-put", "-f", folder / "core-site.xml", "/up", env=variables)
        yield lambda *command: run(*here, *command, env=variables, cwd=tmp_path, timeout=1500)


def test_executors_come_as_the_ranks_need_them_and_a_bare_path_is_local(yarn, host, tmp_path):
    log, sections = click_log(600), TINY | {"train": {"epochs": 2, "workers": 2}}
    log.to_csv(tmp_path / "log.csv", index=False)
    source = {"path": str(tmp_path / "log.csv"), "position": "slot"}
    config = write_config(
        tmp_path, source, warehouse=str(tmp_path / "warehouse"), spark=QUICK_SPARK, **sections
    )
    (tmp_path / "events").mkdir()
    variables = {"LD_PRELOAD": os.environ["LD_PRELOAD"], "XDG_CACHE_HOME": CACHE.parent}
    variables |= {"JAVA_TOOL_OPTIONS": QUICK_JAVA, "OMP_NUM_THREADS": 1, "PYTHONPATH": CHECKOUT}
    conf = {
        "pyspark.python": sys.executable,
        "dynamicAllocation.enabled": "true",
        "dynamicAllocation.shuffleTracking.enabled": "true",
        "dynamicAllocation.maxExecutors": 2,
        "yarn.jars": f"local:{host['SPARK_HOME']}/jars/*",
        "yarn.maxAppAttempts": 1,
        "eventLog.enabled": "true",
        "eventLog.dir": f"file:{tmp_path}/events",
        "eventLog.compress": "false",
        "eventLog.rolling.enabled": "false",
    } | {
        f"{kind}Env.{n}": v for kind in ("yarn.appMaster", "executor") for n, v in variables.items()
    }
    yarn(
        *("spark-submit", "--master", "yarn", "--deploy-mode", "cluster", "--files", config),
        *("--executor-cores", "1", "--driver-memory", "1500m"),
        *(word for key, value in conf.items() for word in ("--conf", f"spark.{key}={value}")),
        *(CHECKOUT / "jobs/run.py", "--conf", "dib.yaml", "--date", str(DAY)),
    )

    assert len(table(tmp_path, "predictions")) == (log.time.dt.date == DAY).sum()
    assert len(table(tmp_path, "recommendations")) and len(table(tmp_path, "metrics"))
    (file,) = Path(tmp_path, "events").glob("application_*")
    events = [json.loads(line) for line in file.read_text().splitlines()]
    kinds = [event["Event"].removeprefix("SparkListener") for event in events]
    assert kinds.count("ExecutorAdded") >= 2 and kinds.index("JobStart") < kinds.index(
        "ExecutorAdded"
    )
