"""Run the ranks as the tasks of one Spark stage.

`horovod.spark.run` starts three times slower, listens on every interface, and loses tracebacks.
Here the driver serves the rendezvous and watches the ranks, on the address that Spark uses.
The ranks wait for each other there, since Spark refuses a barrier stage under dynamic allocation.
"""

import os
import secrets
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from py4j.protocol import Py4JError
from pyspark import RDD, SparkContext
from pyspark.sql import SparkSession

from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError, suggest
from pipelines.runtime.session import is_one_process
from pipelines.stages.train.heartbeat import Heartbeat
from pipelines.stages.train.rendezvous import RendezvousClient, RendezvousServer
from pipelines.stages.train.watch import GRACE_SECONDS, RankError, Watch

if TYPE_CHECKING:
    from dib_model.collectives import Collectives

BACKENDS = ("horovod", "torch")
TICK_SECONDS = 0.1
Send = Callable[[Any], None]


def check_slots(spark: SparkSession, ranks: int) -> None:
    """Refuse more ranks than Spark has task slots, if its settings tell how many it has.

    Ranks run all at once, so Spark would otherwise wait for slots that never come.
    """
    context = spark.sparkContext
    setting = context.getConf().get
    cpus = int(setting("spark.task.cpus") or 1)
    is_dynamic = (setting("spark.dynamicAllocation.enabled") or "").lower() == "true"
    executors = setting(
        "spark.dynamicAllocation.maxExecutors" if is_dynamic else "spark.executor.instances"
    )
    if is_one_process(str(context.master)):
        cores: int | None = context.defaultParallelism
    elif executors and setting("spark.executor.cores"):
        cores = int(executors) * int(setting("spark.executor.cores") or 0)
    else:
        cores = int(setting("spark.cores.max") or 0) or None
    if cores and ranks > cores // cpus:
        raise DibError(
            f"train.workers is {ranks}, but Spark ({context.master}) has {cores // cpus} task "
            "slots; lower it, or give Spark more cores"
        )


def chosen_backend(requested: str | None) -> str | None:
    """Return the back end that is requested, or else `DIB_BACKEND`. Refuse an unknown name."""
    backend = requested or os.environ.get("DIB_BACKEND")
    if backend and backend not in BACKENDS:
        raise DibError(f"DIB_BACKEND: there is no {backend!r}; {suggest(backend, BACKENDS)}")
    return backend


def run_ranks[Result](
    spark: SparkSession,
    ranks: int,
    work: Callable[[Collectives, Send], Result],
    on_news: Send,
    *,
    stall_seconds: float = 600,
    backend: str | None = None,
) -> list[Result]:
    """Call `work` on each rank, and return the results in rank order.

    The latest value that a rank sends is passed to `on_news` on the driver. A rank that fails,
    dies, or neither exchanges nor sends for `stall_seconds` ends them all. The back end is
    `backend`, or else `DIB_BACKEND`, or else Horovod if every rank has it.
    """
    backend = chosen_backend(backend)
    context = spark.sparkContext
    setting = context.getConf().get
    host = setting("spark.driver.host") or "127.0.0.1"
    bind_address = setting("spark.driver.bindAddress") or host
    is_local = is_one_process(str(context.master))
    threads = (
        context.defaultParallelism // ranks if is_local else int(setting("spark.task.cpus") or 1)
    )
    # The token reaches the ranks inside their tasks. Unlike the tag, Spark shows it nowhere.
    token, tag = secrets.token_hex(16), uuid.uuid4().hex

    def task(rank: int, _: object) -> Iterator[Result]:
        with Heartbeat((host, watch_port), token, rank, stall_seconds) as heartbeat:
            import torch

            from pipelines.stages.train.backends import connected

            torch.set_num_threads(max(threads, 1))
            client = RendezvousClient((host, rendezvous_port), token, rank, ranks)
            with connected(client, backend, heartbeat) as collectives:
                result = work(collectives, heartbeat.send)
        yield result

    pool = ThreadPoolExecutor(1)
    try:
        with (
            RendezvousServer(bind_address, token) as rendezvous,
            Watch(bind_address, token, ranks, stall_seconds) as watch,
        ):
            rendezvous_port, watch_port = rendezvous.port, watch.port
            stage = context.parallelize(range(ranks), ranks).mapPartitionsWithIndex(task)
            return wait_for_ranks(pool.submit(collect, stage, tag), watch, on_news)
    except BaseException as error:
        cancel(context, tag)
        if isinstance(error, RankError) and error.trace:
            say(error.trace)
        raise
    finally:
        pool.shutdown(wait=False)


def collect(stage: RDD, tag: str) -> list:
    """Run the stage as a Spark job that `tag` can cancel, and return its results."""
    stage.context.addJobTag(tag)
    return stage.collect()


def wait_for_ranks(spark_job: Future[list], watch: Watch, on_news: Send) -> list:
    """Wait for the Spark job's results, passing on the ranks' news. Raise if a rank fails."""
    while True:
        is_done = not wait([spark_job], timeout=TICK_SECONDS).not_done
        for news in watch.take_news():
            on_news(news)
        if not is_done:
            watch.check()
            continue
        if spark_job.exception():  # Spark can know of a death first, but not whose it was
            watch.has_failure.wait(GRACE_SECONDS)
            watch.check(is_last=True)
        return spark_job.result()


def cancel(context: SparkContext, tag: str) -> None:
    """Cancel the Spark jobs with this tag. Raise a `DibError` if Spark's JVM has ended."""
    try:
        context.cancelJobsWithTag(tag)
    except Py4JError, ConnectionError:  # the JVM is gone, so no rank is to blame
        raise DibError(
            "Spark's JVM ended while the ranks ran; it may have been killed for lack of memory"
        ) from None
