"""A standalone cluster on several hosts, with its warehouse on S3, and links that fail."""

import os
import re
import shutil
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from pipelines.runtime.jars import delta_package, package_jars, s3_package
from pipelines.runtime.spark_versions import shipped_version
from tests.conftest import QUICK_SPARK
from tests.integration.conftest import CHECKOUT, TINY, background, patiently, run, service
from tests.integration.hosts import Network, network
from tests.integration.test_s3 import credentials
from tests.integration.watching import days_of, digest
from tests.pipeline.logs import DAY, click_log, write_config

WORKERS = ("first", "second")


@dataclass
class Site:
    network: Network
    folder: Path
    variables: dict[str, str]

    def start(self, host, name, *command, **variables):
        variables |= self.variables | {"SPARK_LOCAL_IP": self.network.address(host)}
        command = [*self.network.on(host), *command]
        return background(*command, log=self.folder / f"{name}.log", env=variables, cwd=self.folder)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    @property
    def keys(self):
        return credentials(f"http://{self.network.address('s3')}:9000")

    def s3(self, call):
        script = f"import s3fs; s3fs.S3FileSystem().{call}"
        run(*self.network.on("s3"), sys.executable, "-c", script, env=self.variables | self.keys)

    @contextmanager
    def dib(self, stage, warehouse):
        """Yields the driver, once `spark-submit` has started it on its own host."""
        master, driver = map(self.network.address, ("master", "driver"))
        command = ["spark-submit", "--master", f"spark://{master}:7077"]
        command += ["--conf", f"spark.driver.host={driver}", "--conf", "spark.ui.enabled=false"]
        command += [CHECKOUT / "jobs/command.py", stage, "--conf", "dib.yaml", "--date", str(DAY)]
        command += ["--set", f"warehouse=s3a://dib/{warehouse}"]
        with self.start("driver", "driver", *command, **self.keys) as process:
            yield process

    def tables_after(self, stage, warehouse):
        """Run up to the stage, and return digests of the tables and the model's files."""
        with self.dib(stage, warehouse) as driver:
            assert driver.wait(900) == 0, self.log("driver")[-4000:]
        shutil.rmtree(copy := self.folder / "copy", ignore_errors=True)
        self.s3(f"get('dib/{warehouse}', '{copy}', recursive=True)")
        found = {f.name: digest(f.read_bytes()) for f in copy.glob("model_files/*/*")}
        tables = (log.parent for log in copy.glob("*/_delta_log") if log.parent.name != "runs")
        return found | {key: rows for table in tables for key, rows in days_of(table).items()}

    def wait_for_request(self, pattern, driver):
        while not re.search(pattern, self.log("s3")):
            assert driver.poll() is None, self.log("driver")[-4000:]
            time.sleep(0.02)


@pytest.fixture
def site(host, tmp_path):
    """Spark has Delta and S3's client, as a platform's does. Only the driver has the keys."""
    home = Path(shutil.copytree(host["SPARK_HOME"], tmp_path / "spark", copy_function=os.link))
    for package in (delta_package(), s3_package(shipped_version("hadoop-client-api"))):
        for jar in package_jars(package):
            (home / "jars" / jar.name).symlink_to(jar)
    variables = host | {"SPARK_HOME": str(home), "PATH": f"{home}/bin:/usr/bin:/bin"}
    variables |= {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(CHECKOUT)}
    variables |= {"LD_PRELOAD": os.environ["LD_PRELOAD"], "OMP_NUM_THREADS": "1"}
    moto = service("s3") / "moto_server"
    with network("s3", "master", "driver", *WORKERS) as hosts, ExitStack() as stack:
        site, master = Site(hosts, tmp_path, variables), hosts.address("master")
        commands = {
            "s3": [moto, "--host", hosts.address("s3"), "--port", "9000"],
            "master": ["spark-class", "org.apache.spark.deploy.master.Master", "--host", master],
        } | {
            name: [
                *("spark-class", "org.apache.spark.deploy.worker.Worker", "--cores", "1"),
                *("--host", hosts.address(name), "--work-dir", name, f"spark://{master}:7077"),
            ]
            for name in WORKERS
        }
        for name, command in commands.items():
            stack.enter_context(site.start(name, name, *command))
        patiently(site.s3)("mkdir('dib')")
        yield site


def test_after_a_cut_link_a_rerun_gives_the_tables_of_an_undisturbed_run(site):
    click_log(600).to_csv(site.folder / "log.csv", index=False)
    site.s3(f"put('{site.folder}/log.csv', 'dib/log.csv')")
    train = {"epochs": 8, "workers": 2, "checkpoint_seconds": 0.2, "stall_seconds": 60}
    sections = TINY | {"train": train, "spark": QUICK_SPARK | {"sql.shuffle.partitions": "2"}}
    write_config(site.folder, {"path": "s3a://dib/log.csv", "position": "slot"}, **sections)
    expected = site.tables_after("score", "calm")
    assert ("predictions", DAY) in expected and "model.safetensors" in expected

    with site.dib("train", "cut") as driver:
        site.wait_for_request(r"PUT /dib/cut/_checkpoints/\S+/latest\.json", driver)
        with site.network.cut("second"):
            assert driver.wait(600) != 0
    assert re.search(rf"error: rank \d on {site.network.address('second')}", site.log("driver"))
    trained = site.tables_after("train", "cut")
    assert "Resuming" in site.log("driver")
    assert trained == {key: rows for key, rows in expected.items() if key[0] != "predictions"}

    with site.dib("score", "cut") as driver:
        site.wait_for_request(r"(PUT|POST) /dib/cut/predictions/event_date\S+\.parquet", driver)
        with site.network.cut("driver"), suppress(psutil.TimeoutExpired):
            driver.wait(150)  # the lease on the table has run out by then
        assert driver.wait(600) != 0
    assert not re.search(r"PUT /dib/cut/predictions/_delta_log/\d+\.json", site.log("s3"))
    assert site.tables_after("score", "cut") == expected
