"""Locks that keep runs on one warehouse out of each other's way.

A run writes a lock file that names what it will read and write, and then reads the other runs'
files. If one of them clashes, it removes its own file and tries again later. Of two runs that
clash, at least one sees the other, so all that the storage must provide is up-to-date listings.
"""

import os
import random
import socket
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from pipelines.io.leases import LEASE_SECONDS, Lease
from pipelines.runtime import storage
from pipelines.runtime.console import say
from pipelines.runtime.errors import DibError

EVERYTHING = "everything"  # a lock that writes this clashes with any other
QUIET_SECONDS = 5  # a shorter wait gets no message


def pid_namespace() -> str:
    """Return a name that is the same for all processes that can see each other's process ids.

    The host's name would not do, since containers may share it.
    """
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"


def birth(pid: int) -> int | None:
    """Return when the process started, or None if it has ended.

    This tells a process from a later one with the same id. The unit is clock ticks since boot,
    which unlike psutil's start time do not move when the clock is set.
    """
    with suppress(FileNotFoundError, ProcessLookupError):
        state, *stat_fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else int(stat_fields[18])
    return None


class Lock(BaseModel):
    """The content of one lock file: who owns it, and what they read and write."""

    name: str  # the lock file's name
    run_id: str
    host: str
    space: str  # the owner's `pid_namespace()`
    pid: int
    birth: int | None  # when the owner's process started, in clock ticks since boot
    since: float  # when the owner first asked for the lock, in epoch seconds
    renewed: float  # when the file was last written, in epoch seconds
    reads: set[str]
    writes: set[str]
    error: str | None = None  # why its run gave up, if that could not be recorded elsewhere

    @property
    def is_live(self) -> bool:
        """Return whether the lock's owner is still at work.

        An owner in this process's namespace is looked up by its id. Any other counts as alive until
        its lease expires. A lock with an `error` is never live.
        """
        if self.error:
            return False
        if self.space == pid_namespace():
            return birth(self.pid) == self.birth
        return time.time() - self.renewed < LEASE_SECONDS

    def clash(self, other: Lock) -> set[str]:
        """Return the names that one of the two locks writes and the other reads or writes."""
        if EVERYTHING in self.writes | other.writes:
            return {EVERYTHING}
        return self.writes & (other.writes | other.reads) | self.reads & other.writes


class Locks:
    """Takes and releases one run's locks. Locks of the same run never clash with each other."""

    def __init__(self, folder: str) -> None:
        self.folder, self.run_id = folder, uuid.uuid4().hex
        self.held: set[str] = set()  # the file names of the locks that this run holds now

    def others(self) -> list[Lock]:
        """Return the locks that this run does not hold, those of dead runs included."""
        locks = []
        for name in storage.names(self.folder):
            if name.endswith(".json") and name not in self.held:
                with suppress(FileNotFoundError):
                    locks.append(Lock.model_validate_json(storage.read(self._file(name))))
        return locks

    def remove(self, lock: Lock) -> None:
        with suppress(FileNotFoundError):
            storage.remove(self._file(lock.name))

    @contextmanager
    def hold(
        self,
        reads: Collection[str] = (),
        writes: Collection[str] = (),
        if_lost: Callable[[], None] | None = None,
    ) -> Iterator[Lock]:
        """Hold a lock for the length of the block, and renew it in the background.

        This waits until no other run writes any of these names, or reads one of `writes`. If the
        block sets the lock's `error`, the file is left behind, so that others can read why.

        `if_lost` is called from another thread if the lock could not be renewed for so long that
        another run may soon take it. The block then fails.
        """
        lock = Lock(
            name=f"{uuid.uuid4().hex}.json",
            run_id=self.run_id,
            host=socket.gethostname(),
            space=pid_namespace(),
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
            with Lease(lambda: self._renew(lock), if_lost).kept():
                yield lock
        finally:
            self.held.discard(lock.name)
            if lock.error:
                self._write(lock)
            else:
                self.remove(lock)

    def _take(self, lock: Lock) -> None:
        """Write the lock's file, and retry after random pauses until no live lock clashes."""
        has_announced = False
        while True:
            self._write(lock)
            if not (holder := self._holder(lock)):
                return
            self.remove(lock)
            waited = time.time() - lock.since
            if waited > QUIET_SECONDS and not has_announced:
                name = min(lock.clash(holder))
                say(f"  Waiting for process {holder.pid} on {holder.host}, which is using {name}")
                has_announced = True
            time.sleep(random.uniform(0.5, 1) * min(0.05 + waited / 10, 5))

    def _holder(self, lock: Lock) -> Lock | None:
        """Return a live lock of another run that clashes with this one, or None.

        Clashing locks of dead runs are removed on the way.
        """
        for other in self.others():
            if other.run_id != self.run_id and lock.clash(other):
                if other.is_live:
                    return other
                self.remove(other)
        return None

    def _check(self) -> None:
        """Fail if another run has taken this one for dead and removed any of its locks."""
        if not all(storage.exists(self._file(name)) for name in self.held):
            raise DibError("this run was out of reach for so long that another took over its work")

    def _renew(self, lock: Lock) -> bool:
        """Extend the lock's lease. Return False if another run has removed its file."""
        if is_held := storage.exists(self._file(lock.name)):
            self._write(lock)
        return is_held

    def _write(self, lock: Lock) -> None:
        lock.renewed = time.time()
        storage.write(self._file(lock.name), lock.model_dump_json().encode())

    def _file(self, name: str) -> str:
        return f"{self.folder}/{name}"
