"""A rank that fails, dies or stalls ends the job soon, is named, and leaves no process behind."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import psutil
import pytest
import torch

from pipelines.runtime.errors import DibError, describe
from pipelines.stages.train.launcher import BACKENDS, run_ranks

STALL = 3
SOON = 8  # seconds from the cause, or from the stall's limit, to the end of every rank
every_backend = pytest.mark.parametrize("backend", BACKENDS)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def noted_pids(folder):
    return [int(note.stem) for note in folder.glob("*.pid")]


@pytest.fixture
def failure(shared_spark, tmp_path, capfd):
    """Let one rank do a `mishap` between two exchanges. Gives the error and what was printed."""

    def run(mishap, backend=None, ranks=2, culprit=1, within=SOON):
        def work(collectives, _):
            (tmp_path / f"{os.getpid()}.pid").touch()
            collectives.exchange({"first": torch.zeros(1)}, {})
            if collectives.rank == culprit:
                (tmp_path / "began").touch()
                mishap(collectives)
            collectives.exchange({"second": torch.zeros(1)}, {})

        with pytest.raises(Exception) as raised:
            run_ranks(shared_spark, ranks, work, print, stall_seconds=STALL, backend=backend)
        assert time.time() - (tmp_path / "began").stat().st_mtime < within
        eventually(lambda: not any(map(is_running, noted_pids(tmp_path))), 1)
        eventually(lambda: not shared_spark.sparkContext.statusTracker().getActiveJobsIds(), 2)
        assert len(noted_pids(tmp_path)) == ranks  # nothing was tried again
        return raised.value, capfd.readouterr().err

    return run


@every_backend
def test_the_error_is_that_of_the_rank_that_raised(failure, backend):
    def mishap(_):
        raise ValueError("no such row\nin this shard")

    error, printed = failure(mishap, backend)
    assert isinstance(error, DibError)
    assert describe(error) == "rank 1 failed: ValueError: no such row"
    assert "in mishap" in printed and "in this shard" in printed


def test_an_error_inside_an_exchange_is_reported_if_nothing_else_explains_it(failure):
    error, _ = failure(lambda c: c.exchange({"second": torch.zeros(1).bool()}, {}), "horovod")
    assert describe(error).startswith("rank 1 failed: ValueError: Tensor type")


def test_a_dib_error_stays_one_line(failure):
    def mishap(_):
        raise DibError("mend this")

    error, printed = failure(mishap)
    assert (type(error), describe(error), printed) == (DibError, "mend this", "")


def test_divergence_is_recognised_and_stays_one_line(failure):
    def mishap(_):
        from dib_model.step import DivergedError

        raise DivergedError("the loss is not finite")

    error, printed = failure(mishap)
    assert "DivergedError" in str(error)
    assert (describe(error), printed) == ("the loss is not finite", "")


@every_backend
@pytest.mark.parametrize("culprit", [0, 1])
def test_a_killed_rank_is_named(failure, backend, culprit):
    def mishap(_):
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGKILL)

    error, printed = failure(mishap, backend, culprit=culprit)
    assert describe(error).startswith(f"rank {culprit} died: it was killed")
    assert "in mishap" in printed


@every_backend
def test_a_segmentation_fault_is_named_and_located(failure, backend):
    def mishap(_):
        ctypes.string_at(0)

    error, printed = failure(mishap, backend)
    assert describe(error) == "rank 1 died: Segmentation fault"
    assert "in mishap" in printed


@pytest.mark.parametrize(
    ("how", "backend", "ranks"),
    [
        ("asleep", "horovod", 2),
        ("asleep", "torch", 2),
        ("asleep", None, 1),
        ("stopped", "horovod", 2),
        ("stopped", "torch", 2),
        ("holding the interpreter", None, 2),
    ],
)
def test_a_stalled_rank_is_named_and_not_those_that_wait(failure, how, backend, ranks):
    def mishap(_):
        if how == "holding the interpreter":
            ctypes.PyDLL(None).sleep(1000)
        time.sleep(1 if how == "stopped" else 1000)
        os.kill(os.getpid(), signal.SIGSTOP)

    error, printed = failure(mishap, backend, ranks, ranks - 1, STALL + SOON)
    assert describe(error).startswith(f"rank {ranks - 1} stalled: no progress for 3 s")
    assert ("is stopped or does not answer" in describe(error)) == (how != "asleep")
    assert "in mishap" in printed and "in exchange" not in printed


@every_backend
def test_a_rank_stopped_inside_an_exchange_is_told_from_one_that_waits_there(
    shared_spark, tmp_path, backend
):
    def work(collectives, _):
        if collectives.rank == 1:
            (tmp_path / "pid").write_text(str(os.getpid()))
        collectives.exchange({"first": torch.zeros(1)}, {})
        if collectives.rank == 0:
            time.sleep(1)
            os.kill(int((tmp_path / "pid").read_text()), signal.SIGSTOP)
        collectives.exchange({"second": torch.zeros(1)}, {})

    with pytest.raises(DibError, match=r"rank 1 stalled.*stopped"):
        run_ranks(shared_spark, 2, work, print, stall_seconds=STALL, backend=backend)


def test_ranks_that_wait_for_different_things_say_for_what(failure):
    error, _ = failure(
        lambda c: c.exchange({"other": torch.zeros(1)}, {}), "horovod", within=STALL + SOON
    )
    assert "rank 0 for the exchange of second; rank 1 for the exchange of other" in str(error)


@pytest.mark.parametrize(("backend", "ranks"), [("horovod", 2), ("torch", 2), (None, 1)])
def test_slow_progress_is_no_stall_nor_is_waiting_for_it(shared_spark, backend, ranks):
    def work(collectives, send):
        for sign_of_life in (partial(collectives.exchange, {}, {}), partial(send, "alive")):
            for _ in range(STALL + 1 if collectives.rank == 0 else 0):
                time.sleep(1)
                sign_of_life()
        return collectives.exchange({}, {"ranks": torch.tensor([collectives.rank])})[0].tolist()

    found = run_ranks(shared_spark, ranks, work, print, stall_seconds=STALL, backend=backend)
    assert found == [list(range(ranks))] * ranks


DRIVER = """
import os, sys, time
from pathlib import Path
from pipelines import cli
from pipelines.runtime.session import start_spark
from pipelines.stages.train.launcher import run_ranks

folder, stall = Path(sys.argv[1]), float(sys.argv[2])

def work(collectives, send):
    import ctypes
    (folder / f"{os.getpid()}.pid").touch()
    if stall > 100 and collectives.rank == 1:
        ctypes.PyDLL(None).sleep(1000)
    while not (folder / "fail").exists() or collectives.rank == 0:
        send(None)
        time.sleep(0.1)
    raise KeyError("slot")

@cli.app.command()
def ranks():
    # Four attempts for each task, as on a cluster.
    run_ranks(start_spark({"master": "local[2,4]"}, 2), 2, work, id, stall_seconds=stall)

cli.main(["ranks"])
"""


@pytest.fixture
def start_driver(tmp_path):
    """Gives a driver whose two ranks are running, and all the processes under it."""
    started = []

    def start(stall=600):
        command = [sys.executable, "-c", DRIVER, str(tmp_path), str(stall)]
        started.append(driver := psutil.Popen(command, stderr=subprocess.PIPE, text=True))
        eventually(lambda: len(noted_pids(tmp_path)) == 2, 180)
        started.extend(descendants := driver.children(recursive=True))
        return driver, descendants

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.parametrize("victim", ["python", "java"])
def test_nothing_outlives_a_killed_driver(start_driver, tmp_path, victim):
    driver, descendants = start_driver()
    (driver if victim == "python" else driver.children()[0]).kill()
    eventually(lambda: not any(map(is_running, noted_pids(tmp_path))), 2)
    eventually(lambda: not any(is_running(p.pid) for p in [driver, *descendants]), 2 * SOON)
    if victim == "java":
        (line,) = driver.communicate()[1].splitlines()
        assert line.startswith("error: Spark's JVM ended")


def test_a_suspended_driver_blames_nobody_and_a_failure_ends_in_one_line(start_driver, tmp_path):
    driver, descendants = start_driver(STALL)
    driver.suspend()
    time.sleep(2 * STALL)
    driver.resume()
    time.sleep(1)
    (tmp_path / "fail").touch()
    lines = driver.communicate(timeout=2 * SOON)[1].splitlines()
    assert driver.returncode == 1
    assert lines[0] == "Traceback (most recent call last):"
    assert lines[-2:] == ["KeyError: 'slot'", "error: rank 1 failed: KeyError: 'slot'"]
    eventually(lambda: not any(is_running(p.pid) for p in descendants), SOON)
    assert len(noted_pids(tmp_path)) == 2
