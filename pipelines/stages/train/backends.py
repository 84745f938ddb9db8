"""Connect a rank to the others, through Horovod or torch.distributed."""

import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

import psutil
import torch
from torch import Tensor, distributed

from dib_model.collectives import Collectives, HorovodCollectives, TorchCollectives
from pipelines.runtime import spark_versions  # noqa: F401 (Spark 3.5 needs it to pickle a result)
from pipelines.runtime.errors import DibError
from pipelines.stages.train.heartbeat import Heartbeat
from pipelines.stages.train.rendezvous import RendezvousClient

# The driver detects stalls. A back end's own timeout would blame the rank that waits.
NO_TIMEOUT = timedelta(days=20)


class ReportingCollectives(Collectives):
    """Wraps a back end, and tells the heartbeat when each exchange begins and ends."""

    def __init__(self, inner: Collectives, heartbeat: Heartbeat) -> None:
        self.inner, self.heartbeat = inner, heartbeat
        self.backend, self.rank, self.size = inner.backend, inner.rank, inner.size

    def exchange(self, sums: Mapping[str, Tensor], gathers: Mapping[str, Tensor]) -> list[Tensor]:
        self.heartbeat.move(waits_for=f"the exchange of {', '.join([*sums, *gathers])}")
        joined = self.inner.exchange(sums, gathers)
        self.heartbeat.move()
        return joined

    def all_to_all(self, name: str, rows: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        self.heartbeat.move(waits_for=f"the exchange of {name}")
        received = self.inner.all_to_all(name, rows, counts)
        self.heartbeat.move()
        return received

    def carrier(self, device: torch.device) -> torch.device:
        self.heartbeat.move(waits_for="the others to name their devices")
        carrier_device = self.inner.carrier(device)
        self.heartbeat.move()
        return carrier_device


class RendezvousStore(distributed.Store):
    """The key-value store that Gloo and NCCL need, kept on the driver's rendezvous server.

    torch's own store would listen on every network interface.
    """

    def __init__(self, rendezvous: RendezvousClient) -> None:
        super().__init__()
        self.rendezvous = rendezvous

    def set(self, key: str, value: bytes) -> None:  # type: ignore[override]
        self.rendezvous.put(key, value)

    def get(self, key: str) -> bytes:
        return self.rendezvous.get(key)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.rendezvous.get(key)


@contextmanager
def connected(
    rendezvous: RendezvousClient, backend: str | None, heartbeat: Heartbeat
) -> Iterator[Collectives]:
    """Connect this rank to the others for a `with` block, and wait for them all at its end."""
    # Horovod would make even a lone rank wait for its cycle at every step.
    collectives = join(rendezvous, backend, heartbeat) if rendezvous.ranks > 1 else Collectives()
    heartbeat.begin_work()
    yield ReportingCollectives(collectives, heartbeat)
    # A failure skips the rest. If this rank disconnected, the others would seem to have failed too.
    heartbeat.move(waits_for="the others to finish")
    rendezvous.wait_for_all_ranks("finished")
    heartbeat.move()
    collectives.close()


def join(rendezvous: RendezvousClient, backend: str | None, heartbeat: Heartbeat) -> Collectives:
    """Connect to the other ranks: through Horovod if all have it, or else torch.distributed.

    A `backend` of "torch" rules Horovod out, and "horovod" refuses a rank that lacks it.
    """
    has_horovod = backend != "torch" and find_spec("horovod") is not None
    if backend == "horovod" and not has_horovod:
        raise DibError(
            f"DIB_BACKEND is horovod, but rank {rendezvous.rank} has none; see docs/install.md"
        )
    heartbeat.move(waits_for="the others to start")
    if all(rendezvous.wait_for_all_ranks("has Horovod", has_horovod)):
        hosts = rendezvous.wait_for_all_ranks("host", address_towards(rendezvous.address))
        os.environ.update(horovod_environment(rendezvous, hosts))
        return HorovodCollectives()
    os.environ["GLOO_SOCKET_IFNAME"] = interface = interface_towards(rendezvous.address)
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    # Otherwise torch would poll the store each second for a timeout that never comes.
    os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "0")
    return TorchCollectives(
        RendezvousStore(rendezvous), rendezvous.rank, rendezvous.ranks, NO_TIMEOUT
    )


def horovod_environment(rendezvous: RendezvousClient, hosts: list[str]) -> dict[str, str]:
    """Return the environment variables that tell Horovod its rank and where to find the others.

    `hosts` has each rank's host.
    """
    rank, driver = rendezvous.rank, rendezvous.address
    local_ranks = [hosts[:other].count(host) for other, host in enumerate(hosts)]
    settings = {
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        # Horovod pastes this at the start of its URLs, so the rest of each falls after the token.
        "GLOO_RENDEZVOUS_ADDR": f"{driver[0]}:{driver[1]}/{rendezvous.token}/",
        "GLOO_RENDEZVOUS_PORT": driver[1],
        "GLOO_IFACE": interface_towards(driver),
        "GLOO_TIMEOUT_SECONDS": int(NO_TIMEOUT.total_seconds()),
        "STALL_CHECK_DISABLE": 1,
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


def address_towards(address: tuple[str, int]) -> str:
    """Return the IP address from which this host reaches `address`."""
    with socket.create_connection(address, timeout=30) as connection:
        return connection.getsockname()[0]


def interface_towards(address: tuple[str, int]) -> str:
    """Return the name of the network interface through which this host reaches `address`."""
    local_ip, interfaces = address_towards(address), psutil.net_if_addrs().items()
    return next(
        name for name, addresses in interfaces if any(a.address == local_ip for a in addresses)
    )
