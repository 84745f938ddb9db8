"""Runs side by side. No Spark."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest

from pipelines.io.locks import LEASE_SECONDS, Locks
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
