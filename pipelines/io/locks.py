"""How runs on one warehouse keep out of each other's way.

A run writes a file that names what it will read and write, and then looks at the others' files. If
one clashes, it withdraws and tries later. Of two that clash, at least one sees the other, so this
needs nothing of the storage but listings that are up to date.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError

RENEW_SECONDS = 10
LEASE_SECONDS = 120  # a claim from another machine lapses so long after its last renewal
QUIET_SECONDS = 5  # a shorter wait gets no message


def process_space() -> str:
    """The same for processes that see each other's ids. Containers may share a host's name."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"


def birth(pid: int) -> int | None:
    """Tells a process from a later one of the same id. None once it has ended.

    In ticks since boot, which unlike psutil's time do not move when the clock is set.
    """
    with suppress(FileNotFoundError, ProcessLookupError):
        state, *facts = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else int(facts[18])
    return None


class Lock(BaseModel):
    name: str
    run_id: str
    host: str
    space: str
    pid: int
    birth: int | None
    since: float
    renewed: float
    reads: set[str]
    writes: set[str]
    error: str | None = None  # why its run gave up, if that could not be recorded elsewhere

    @property
    def is_live(self) -> bool:
        if self.error:
            return False
        if self.space == process_space():
            return birth(self.pid) == self.birth
        return time.time() - self.renewed < LEASE_SECONDS

    def clash(self, other: Lock) -> set[str]:
        return self.writes & (other.writes | other.reads) | self.reads & other.writes


class Locks:
    """One run's. They never clash with each other."""

    def __init__(self, folder: str) -> None:
        self.folder, self.run_id = folder, uuid.uuid4().hex
        self.held: set[str] = set()

    def others(self) -> list[Lock]:
        """Those of runs that have died too."""
        found = []
        for name in storage.names(self.folder):
            if name.endswith(".json") and name not in self.held:
                with suppress(FileNotFoundError):
                    found.append(Lock.model_validate_json(storage.read(self._file(name))))
        return found

    def remove(self, lock: Lock) -> None:
        with suppress(FileNotFoundError):
            storage.remove(self._file(lock.name))

    @contextmanager
    def hold(self, reads: Collection[str] = (), writes: Collection[str] = ()) -> Iterator[Lock]:
        """Waits until no other run writes any of these, or reads what this writes."""
        lock = Lock(
            name=f"{uuid.uuid4().hex}.json",
            run_id=self.run_id,
            host=socket.gethostname(),
            space=process_space(),
            pid=os.getpid(),
            birth=birth(os.getpid()),
            since=time.time(),
            renewed=0,
            reads=set(reads),
            writes=set(writes),
        )
        try:
            self._take(lock)
            self.held.add(lock.name)
            self._check()
            with repeating(lambda: self._renew(lock), RENEW_SECONDS):
                yield lock
        finally:
            self.held.discard(lock.name)
            if lock.error:
                self._write(lock)
            else:
                self.remove(lock)

    def _take(self, lock: Lock) -> None:
        has_said = False
        while True:
            self._write(lock)
            if not (holder := self._holder(lock)):
                return
            self.remove(lock)
            waited = time.time() - lock.since
            if waited > QUIET_SECONDS and not has_said:
                what = min(lock.clash(holder))
                say(f"  Waiting for process {holder.pid} on {holder.host}, which is using {what}")
                has_said = True
            time.sleep(random.uniform(0.5, 1) * min(0.05 + waited / 10, 5))

    def _holder(self, lock: Lock) -> Lock | None:
        for other in self.others():
            if other.run_id != self.run_id and lock.clash(other):
                if other.is_live:
                    return other
                self.remove(other)
        return None

    def _check(self) -> None:
        if not all(storage.exists(self._file(name)) for name in self.held):
            raise DibError("this run was out of reach for so long that another took over its work")

    def _renew(self, lock: Lock) -> None:
        if storage.exists(self._file(lock.name)):
            self._write(lock)

    def _write(self, lock: Lock) -> None:
        lock.renewed = time.time()
        storage.write(self._file(lock.name), lock.model_dump_json().encode())

    def _file(self, name: str) -> str:
        return f"{self.folder}/{name}"


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    def repeat() -> None:
        while not ended.wait(seconds):
            with suppress(Exception):  # the storage may be back by the next time
                action()

    ended, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
