"""Horovod ranks as the tasks of a Spark barrier stage.

`horovod.spark.run` starts three times slower, listens on every interface, and loses tracebacks.
Here the driver serves Horovod's own Gloo rendezvous, on the address that Spark uses.
"""

import json
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from http.client import HTTPConnection
from typing import TYPE_CHECKING, Any, TypeVar

import psutil
from pyspark import BarrierTaskContext
from pyspark.sql import SparkSession

from pipelines.errors import DibError

if TYPE_CHECKING:
    from dib_model.collectives import Collectives

STALL_SECONDS = 600
Result = TypeVar("Result")
Send = Callable[[Any], None]


def check_slots(spark: SparkSession, ranks: int) -> None:
    """Ranks run all at once, so Spark would wait for slots that never come."""
    context = spark.sparkContext
    setting = context.getConf().get
    cpus = int(setting("spark.task.cpus") or 1)
    if str(context.master).startswith("local"):
        cores: int | None = context.defaultParallelism
    elif setting("spark.executor.instances") and setting("spark.executor.cores"):
        cores = int(setting("spark.executor.instances") or 0) * int(
            setting("spark.executor.cores") or 0
        )
    else:
        cores = int(setting("spark.cores.max") or 0) or None
    if cores and ranks > cores // cpus:
        raise DibError(
            f"train.workers is {ranks}, but Spark ({context.master}) has {cores // cpus} task "
            "slots; lower it, or give Spark more cores"
        )


def run_ranks(
    spark: SparkSession, ranks: int, work: Callable[["Collectives", Send], Result], on_news: Send
) -> list[Result]:
    """Call `work` on each rank. The latest value that a rank sends reaches `on_news` here."""
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    context = spark.sparkContext
    setting = context.getConf().get
    host = setting("spark.driver.host") or "127.0.0.1"
    server = RendezvousHTTPServer(
        (setting("spark.driver.bindAddress") or host, 0), RendezvousHandler, 0
    )
    address = host, server.server_address[1]
    is_local = str(context.master).startswith("local")
    threads = (
        context.defaultParallelism // ranks if is_local else int(setting("spark.task.cpus") or 1)
    )

    def task(_: object) -> Iterator[Result]:
        yield run_rank(work, address, threads)

    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    stage = context.parallelize(range(ranks), ranks).barrier().mapPartitions(task)
    pool = ThreadPoolExecutor(1)
    job = pool.submit(stage.collect)
    try:
        while wait([job], timeout=0.2).not_done:
            if news := server.cache.get("dib", {}).pop("news", None):
                on_news(json.loads(news))
        return job.result()
    finally:
        if not job.done():
            context.cancelAllJobs()
        pool.shutdown(wait=False)
        server.shutdown()
        server.server_close()


def run_rank(
    work: Callable[["Collectives", Send], Result], driver: tuple[str, int], threads: int
) -> Result:
    import torch

    from dib_model.collectives import Collectives, HorovodCollectives

    def send(news: Any) -> None:
        connection = HTTPConnection(*driver, timeout=30)
        connection.request("PUT", "/dib/news", json.dumps(news))
        connection.getresponse()
        connection.close()

    task = BarrierTaskContext.get()
    hosts = [info.address.rpartition(":")[0] for info in task.getTaskInfos()]
    torch.set_num_threads(threads)
    if len(hosts) == 1:  # Horovod would make even a lone rank wait for its cycle at every step
        return work(Collectives(), send)
    os.environ.update(horovod_environment(task.partitionId(), hosts, driver))
    collectives = HorovodCollectives()
    result = work(collectives, send)
    # Not on failure: that would blame the other ranks' errors. Spark ends a failed task's process.
    collectives.close()
    return result


def horovod_environment(rank: int, hosts: list[str], driver: tuple[str, int]) -> dict[str, str]:
    local_ranks = [hosts[:other].count(host) for other, host in enumerate(hosts)]
    settings = {
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_RENDEZVOUS_ADDR": driver[0],
        "GLOO_RENDEZVOUS_PORT": driver[1],
        "GLOO_IFACE": interface_towards(driver),
        "GLOO_TIMEOUT_SECONDS": STALL_SECONDS,
        "STALL_SHUTDOWN_TIME_SECONDS": STALL_SECONDS,
        "CYCLE_TIME": 4,  # ms. At the default of 1, negotiating takes a fifth of a core
        "HOSTNAME": hosts[rank],
        "RANK": rank,
        "SIZE": len(hosts),
        "LOCAL_RANK": local_ranks[rank],
        "LOCAL_SIZE": hosts.count(hosts[rank]),
        "CROSS_RANK": local_ranks[:rank].count(local_ranks[rank]),
        "CROSS_SIZE": local_ranks.count(local_ranks[rank]),
    }
    return {f"HOROVOD_{name}": str(value) for name, value in settings.items()}


def interface_towards(address: tuple[str, int]) -> str:
    with socket.create_connection(address, timeout=30) as connection:
        own = connection.getsockname()[0]
    interfaces = psutil.net_if_addrs().items()
    return next(name for name, found in interfaces if any(a.address == own for a in found))
