"""Several hosts on one machine: network namespaces on a bridge that reaches nothing else."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from tests.integration.conftest import run

IP = "/usr/sbin/ip"


@dataclass(frozen=True)
class Network:
    prefix: str
    hosts: Sequence[str]

    def address(self, host: str) -> str:
        return f"10.77.0.{self.hosts.index(host) + 1}"

    def on(self, host: str) -> list[str]:
        """The start of a command that runs on this host."""
        return [IP, "netns", "exec", f"{self.prefix}-{host}"]

    def set_link(self, host: str, *state: str) -> None:
        run(IP, "-n", f"{self.prefix}-switch", "link", "set", f"to-{host}", *state)

    @contextmanager
    def cut(self, host: str) -> Iterator[None]:
        """Lose all of the host's packets, without a word to either end."""
        self.set_link(host, "nomaster")
        try:
            yield
        finally:
            self.set_link(host, "master", "bridge0")


@contextmanager
def network(*hosts: str) -> Iterator[Network]:
    if os.geteuid() or not os.path.exists(IP):
        pytest.skip("network namespaces need root and iproute2")
    made = Network(f"dib-{uuid.uuid4().hex[:6]}", hosts)
    switch = f"{made.prefix}-switch"
    with ExitStack() as stack:
        for name in (f"{made.prefix}-{host}" for host in ("switch", *hosts)):
            run(IP, "netns", "add", name)
            stack.callback(run, IP, "netns", "delete", name)
        run(IP, "-n", switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
        for host in hosts:
            peer = ("peer", "name", "eth0", "netns", name := f"{made.prefix}-{host}")
            run(IP, "-n", switch, "link", "add", f"to-{host}", "type", "veth", *peer)
            made.set_link(host, "master", "bridge0", "up")
            run(IP, "-n", name, "address", "add", f"{made.address(host)}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                run(IP, "-n", name, "link", "set", device, "up")
        yield made
