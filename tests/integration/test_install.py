"""`pip install` into a clean environment, as docs/install.md has it. It takes about 6 GB."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# What pixi sets, and a user's shell does not.
UNSET = ("LD_", "PYTHON", "PYSPARK", "SPARK_", "CONDA_", "PIXI_", "HOROVOD_", "CMAKE_", "DIB_")
SHELL = {name: value for name, value in os.environ.items() if not name.startswith(UNSET)}
SHELL["PATH"] = os.defpath


def run(*command, cwd, status=0, **environment):
    result = subprocess.run(
        command, cwd=cwd, env=SHELL | environment, capture_output=True, text=True, timeout=1800
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def installed_files(venv):
    (site,) = venv.glob("lib/python*/site-packages")
    (info,) = site.glob("dib-*.dist-info")
    packages = ("dib", "dib_model", "dib_serving", "pipelines")
    code = [path for package in packages for path in site.glob(f"{package}/**/*")]
    files = [*code, info / "METADATA", venv / "bin/dib"]
    return {f: f.read_bytes() for f in files if f.is_file() and f.suffix != ".pyc"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, uncommitted changes included."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", cwd=folder)
    run("git", f"--work-tree={ROOT}", "add", "--all", cwd=folder)
    run("git", "-c", "user.name=dib", "-c", "user.email=dib@localhost", "commit", "-m.", cwd=folder)
    run("git", "reset", "--hard", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory, repository):
    """With a built wheel installed, and whatever that asks for."""
    folder = tmp_path_factory.mktemp("venv", numbered=False)
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run("bin/pip", "wheel", "--no-deps", repository, cwd=folder)
    run("bin/pip", "install", "--no-cache-dir", *folder.glob("dib-*.whl"), cwd=folder)
    yield folder
    shutil.rmtree(folder)


def test_a_git_url_installs_the_same_files_and_requirements_as_the_wheel(venv, repository):
    from_wheel = installed_files(venv)
    run("bin/pip", "uninstall", "--yes", "dib", cwd=venv)
    run("bin/pip", "install", f"git+{repository.as_uri()}", cwd=venv)
    assert installed_files(venv) == from_wheel


def test_the_demo_runs_without_horovod_or_the_checkout(venv, tmp_path):
    for package in ("horovod", "delta"):
        assert not list(venv.glob(f"lib/python*/site-packages/{package}*"))
    cache = str(tmp_path / "cache")  # so that Delta's jars are fetched too
    demo = run(venv / "bin/dib", "demo", "--rows", "10000", cwd=tmp_path, XDG_CACHE_HOME=cache)
    assert "Debiasing closes" in demo.stdout


def test_pip_leaves_a_clusters_own_spark_and_delta(venv, tmp_path):
    pins = ("pyspark==3.5.10", "delta-spark==3.3.3")
    run(sys.executable, "-m", "venv", "cluster", cwd=tmp_path)
    run("cluster/bin/pip", "install", *pins, cwd=tmp_path)
    (wheel,) = venv.glob("dib-*.whl")
    plan = run("cluster/bin/pip", "install", "--dry-run", wheel, cwd=tmp_path).stdout
    added = plan.splitlines()[-1].removeprefix("Would install ").split()
    assert "dib-0.1.0" in added and not [name for name in added if "spark" in name]


def test_two_ranks_fall_back_on_torch_unless_horovod_is_demanded(venv, tmp_path):
    script = """
import torch
from pipelines.runtime.session import start_spark
from pipelines.stages.train.launcher import run_ranks

def work(collectives, _):
    (ranks,) = collectives.exchange({}, {"ranks": torch.tensor([collectives.rank])})
    return collectives.backend, ranks.tolist()

print(run_ranks(start_spark({}, 2), 2, work, print))
run_ranks(start_spark({}, 2), 2, work, print, backend="horovod")
"""
    result = run(venv / "bin/python", "-c", script, cwd=tmp_path, status=1)
    assert result.stdout.strip() == str([("torch", [0, 1])] * 2)
    assert "DibError: DIB_BACKEND is horovod, but rank" in result.stderr


@pytest.mark.parametrize(("home", "where"), [("", "on the PATH"), ("/nowhere", "in JAVA_HOME")])
def test_a_missing_java_is_one_line(venv, tmp_path, home, where):
    result = run(venv / "bin/dib", "demo", cwd=tmp_path, status=1, JAVA_HOME=home, PATH="/nowhere")
    assert result.stderr.splitlines()[-1].startswith(f"error: there is no Java {where}")
    assert "Traceback" not in result.stderr


def test_horovod_is_built_and_chosen_and_ignores_the_hosts_name(venv, repository, tmp_path):
    """This one comes last, because it leaves Horovod in the environment."""
    script = """
import psutil, socket
from pipelines.runtime.session import start_spark
from pipelines.stages.train.launcher import run_ranks

def work(collectives, _):
    own = {s.laddr.ip for s in psutil.Process().net_connections()}
    return collectives.backend, own

socket.sethostname("127.0.0.2")
print(run_ranks(start_spark({}, 2), 2, work, print))
"""
    run(repository / "conf/build/install-horovod.sh", venv / "bin/python", cwd=tmp_path)
    with_own_name = ("unshare", "--map-root-user", "--uts")
    result = run(*with_own_name, venv / "bin/python", "-c", script, cwd=tmp_path)
    assert result.stdout.strip() == str([("horovod", {"127.0.0.1"})] * 2)
