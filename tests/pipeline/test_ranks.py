"""The back ends and the launcher. Ranks that fail are in `integration/test_rank_failures.py`."""

import os
import sys
import time
from ipaddress import ip_address

import psutil
import pytest
import torch
from pyspark import TaskContext

from pipelines.runtime.errors import DibError
from pipelines.stages.train.launcher import BACKENDS, run_ranks


@pytest.mark.parametrize("backend", BACKENDS)
def test_gathers_of_any_length_and_type_are_joined_in_rank_order(shared_spark, backend):
    def parts(rank):
        return {
            "odd bytes": torch.arange(3 - 2 * rank, dtype=torch.int8),
            "one column": torch.arange(6 - 4 * rank).view(-1, 2)[:, 1],
            "none on rank 0": torch.full((2 * rank, 3), 0.5, dtype=torch.float64),
            "none at all": torch.empty(0, 2),
        }

    def work(collectives, _):
        rank, total = collectives.rank, torch.tensor([1.0, collectives.rank + 2])
        if rank == 0:
            collectives.exchange({}, {})
        joined = collectives.exchange({"total": total}, parts(rank))
        return total, joined + collectives.exchange({}, {"nothing": torch.empty(0)})

    expected = [torch.cat([parts(0)[name], parts(1)[name]]) for name in parts(0)]
    for total, joined in run_ranks(shared_spark, 2, work, print, backend=backend):
        assert total.tolist() == [2, 5]
        torch.testing.assert_close(joined, [*expected, torch.empty(0)])


@pytest.mark.parametrize(("wanted", "backend"), [("", "horovod"), ("torch", "torch")])
def test_the_chosen_back_end_listens_on_loopback_alone(shared_spark, monkeypatch, wanted, backend):
    driver = os.getpid()

    def work(collectives, _):
        collectives.exchange({"started": torch.zeros(1)}, {})
        tree = {driver, *(child.pid for child in psutil.Process(driver).children(recursive=True))}
        # Connections count too: Horovod stops listening once the ranks have met.
        own = [(s.pid, s.laddr.ip) for s in psutil.net_connections("inet") if s.pid in tree]
        return collectives.backend, os.getpid(), own

    monkeypatch.setenv("DIB_BACKEND", wanted)
    for chosen, pid, sockets in run_ranks(shared_spark, 2, work, print):
        assert chosen == backend
        assert {driver, pid} <= {owner for owner, _ in sockets}
        assert all(ip_address(ip.removeprefix("::ffff:")).is_loopback for _, ip in sockets)


def test_one_rank_without_horovod_puts_all_on_torch(shared_spark):
    def hide_horovod():
        real = sys.modules.get("horovod")
        if TaskContext.get().partitionId() == 1:
            sys.modules["horovod"] = None

        def work(collectives, _):
            sys.modules.pop("horovod", None)  # Spark will use this process again
            sys.modules.update({"horovod": real} if real else {})
            return collectives.backend

        return work

    class Work:
        def __reduce__(self):  # so that it is hidden as the task arrives
            return hide_horovod, ()

    assert run_ranks(shared_spark, 2, Work(), print) == ["torch", "torch"]


def test_an_unknown_back_end_is_refused(shared_spark):
    with pytest.raises(DibError, match="did you mean 'torch'"):
        run_ranks(shared_spark, 2, print, print, backend="pytorch")


def test_news_arrives_while_the_rank_runs_and_the_last_is_never_lost(shared_spark, tmp_path):
    def work(_, send):
        send("first")
        while not (tmp_path / "first").exists():
            time.sleep(0.01)
        send("last")

    run_ranks(shared_spark, 1, work, lambda news: (tmp_path / news).touch(), stall_seconds=10)
    assert (tmp_path / "last").exists()
