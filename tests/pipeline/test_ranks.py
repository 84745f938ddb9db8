"""The back ends and the launcher. Ranks that fail are in `integration/test_rank_failures.py`."""

import os
import socket
import sys
import time
from contextlib import ExitStack
from ipaddress import ip_address

import psutil
import pytest
import torch
from pyspark import TaskContext

from pipelines.runtime.errors import DibError
from pipelines.stages.train.launcher import BACKENDS, run_ranks
from pipelines.stages.train.rendezvous import RendezvousClient, RendezvousServer
from pipelines.stages.train.watch import Watch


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


def test_the_rendezvous_serves_only_those_who_have_the_token():
    with RendezvousServer("127.0.0.1", "secret") as server:
        rank, *strangers = (
            RendezvousClient(("127.0.0.1", server.port), token, 0, 1)
            for token in ("secret", "", "secre", "secret2")
        )
        rank.put("key", b"ours")
        for stranger in strangers:
            assert stranger.request("PUT", "key", b"theirs") is None
            assert stranger.request("GET", "key") is None
        assert list(server.values.values()) == [rank.get("key")] == [b"ours"]


def test_a_rank_that_spark_starts_again_ends_the_training():
    with Watch("127.0.0.1", "secret", 1, 60) as watch, ExitStack() as connections:
        for _ in range(2):
            connection = socket.create_connection(("127.0.0.1", watch.port))
            connections.enter_context(connection).sendall(b"secret 0\n")
            while not watch.ranks[0].host:
                time.sleep(0.01)
        assert watch.has_failure.wait(5)
        with pytest.raises(DibError, match="rank 0 died: Spark lost its executor"):
            watch.check()
