"""Runs side by side. No Spark."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from threading import Event

import psutil
import pytest

from pipelines.io import leases
from pipelines.io.leases import LEASE_SECONDS
from pipelines.io.locks import EVERYTHING, Locks
from pipelines.runtime.errors import DibError


def enter(folder, **claimed):
    with Locks(str(folder)).hold(**claimed):
        pass


def test_writers_take_turns(tmp_path):
    (count := tmp_path / "count").write_text("0")

    def add(_):
        with Locks(str(tmp_path / "claims")).hold(writes=["count"]):
            before = int(count.read_text())
            time.sleep(0.002)
            count.write_text(str(before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(20)))
    assert count.read_text() == "20"
    assert not any((tmp_path / "claims").iterdir())


def test_a_reader_holds_up_only_writers_of_what_it_reads(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        with Locks(str(tmp_path)).hold(reads=["a"]):
            enter(tmp_path, reads=["a"], writes=["b"])
            writer = pool.submit(enter, tmp_path, writes=["a"])
            assert wait([writer], timeout=0.3).not_done
        writer.result()


def test_a_killed_runs_claim_holds_nobody_up(tmp_path):
    program = (
        "import os, sys; from pipelines.io.locks import Locks\n"
        "with Locks(sys.argv[1]).hold(writes=['a']): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path])
    (left,) = Locks(str(tmp_path)).others()
    assert not left.is_live
    enter(tmp_path, writes=["a"])
    assert not any(tmp_path.iterdir())


def test_a_later_process_of_the_same_id_is_not_taken_for_the_holder(tmp_path):
    with Locks(str(tmp_path)).hold(writes=["a"]) as lock:
        started = psutil.Process().create_time() - psutil.boot_time()
        assert lock.birth / os.sysconf("SC_CLK_TCK") == pytest.approx(started, abs=2)
        assert lock.is_live and not lock.model_copy(update={"birth": 1}).is_live


def test_another_machines_claim_lapses_and_its_run_then_writes_no_more(tmp_path):
    far = Locks(str(tmp_path))
    with far.hold(writes=["a"]):
        (lock,) = Locks(str(tmp_path)).others()
        lock.space = "another machine"
        assert lock.is_live
        lock.renewed -= LEASE_SECONDS
        (tmp_path / lock.name).write_text(lock.model_dump_json())
        enter(tmp_path, writes=["a"])
        with pytest.raises(DibError, match="another took over"), far.hold(writes=["table"]):
            pass


def test_a_lock_on_everything_waits_for_any_other(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        with Locks(str(tmp_path)).hold(reads=["a"]):
            eraser = pool.submit(enter, tmp_path, writes=[EVERYTHING])
            assert wait([eraser], timeout=0.3).not_done
        eraser.result()


@pytest.mark.parametrize("fault", ["none", "hangs", "taken"])
def test_work_is_stopped_once_its_lease_cannot_be_renewed(monkeypatch, fault):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    monkeypatch.setattr(leases, "LOST_SECONDS", 1)
    stopped = Event()
    renew = {"none": lambda: True, "hangs": lambda: stopped.wait(9), "taken": lambda: False}[fault]
    ending = nullcontext() if fault == "none" else pytest.raises(DibError, match="lost its lock")
    with ending, leases.Lease(renew, stopped.set).kept():
        stopped.wait(1.5 if fault == "none" else 9)
    assert stopped.is_set() == (fault != "none")
