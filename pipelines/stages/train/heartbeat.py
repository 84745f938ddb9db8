"""A rank's heartbeat, which reports its progress to the driver's `Watch`.

It also makes sure that a rank cannot outlive the driver.
"""

import faulthandler
import fcntl
import json
import os
import signal
import socket
import sys
import threading
import traceback
from dataclasses import dataclass, field
from typing import Any, Self

from pipelines.runtime.errors import DibError

BEAT_SECONDS = 0.25
# This character starts a beat. Whatever else is on the connection was written by faulthandler.
MARK = "\x1e"
# These notice within half a minute if the driver's host goes without closing the connection.
KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 4}


@dataclass
class Beat:
    """The state that a rank sends to the driver several times a second."""

    phase: str = "starting"  # then "working", and "finished" or "failed"
    moves: int = 0  # grows with any progress
    waits_for: str = ""  # empty unless the rank depends on the others to go on
    stack: list[tuple[str, int, str]] = field(default_factory=list)  # file, line, function
    news: str | None = None  # the latest value that the rank's work has sent, as JSON
    error: tuple[str, str, str] | None = None  # class, message, traceback


class Heartbeat:
    """Sends a rank's state to the driver from a background thread, during a `with` block.

    A rank that fails inside the block reports the error, and then waits for the driver to end it.
    If it left first, the others would fail too, and Spark would kill them.
    """

    def __init__(
        self, driver: tuple[str, int], token: str, rank: int, stall_seconds: float
    ) -> None:
        self.lifeline = lifeline(driver)
        self.connection = socket.create_connection(driver)
        self.connection.sendall(f"{token} {rank}\n".encode())
        self.stall_seconds, self.state, self.lock = stall_seconds, Beat(), threading.Lock()
        self.worker, self.is_over = threading.get_ident(), threading.Event()
        self.thread = threading.Thread(target=self.keep_beating, daemon=True)

    def __enter__(self) -> Self:
        self.depth = len(self.stack()) - 2  # Spark's own frames, which beats leave out
        faulthandler.enable(self.connection)
        self.thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.is_over.set()
        self.thread.join()
        faulthandler.cancel_dump_traceback_later()
        self.state.phase = "failed" if error else "finished"
        if error:
            kind = DibError if isinstance(error, DibError) else type(error)
            self.state.error = kind.__name__, str(error), "".join(traceback.format_exception(error))
            self.beat()
            threading.Event().wait()
        self.beat()
        faulthandler.disable()
        fcntl.fcntl(self.lifeline, fcntl.F_SETFL, 0)  # Spark will use this process again
        self.lifeline.close()
        self.connection.close()

    def move(self, waits_for: str = "") -> None:
        """Record progress. `waits_for` says what the rank now needs from the others, if
        anything."""
        self.state.moves += 1
        self.state.waits_for = waits_for

    def begin_work(self) -> None:
        """Tell the driver that the rank has finished starting, so the usual stall limit applies."""
        self.move()
        self.state.phase = "working"
        self.beat()  # the work may freeze the process before the next regular beat

    def send(self, news: Any) -> None:
        """Send `news` with the next beat, in place of any earlier news. It counts as progress."""
        self.state.news = json.dumps(news)
        self.move()

    def keep_beating(self) -> None:
        """Send a beat every `BEAT_SECONDS` until the `with` block ends."""
        while True:
            # Fires only if native code keeps the interpreter's lock, and so silences this thread.
            faulthandler.dump_traceback_later(self.stall_seconds / 2, file=self.connection)
            self.beat()
            if self.is_over.wait(BEAT_SECONDS):
                return

    def beat(self) -> None:
        """Send the rank's state and its current stack to the driver."""
        # A rank that is stopped or killed cannot report its stack, so every beat carries it.
        with self.lock:
            self.state.stack = self.stack()[self.depth :]
            self.connection.sendall(f"{MARK}{json.dumps(vars(self.state))}\n".encode())

    def stack(self) -> list[tuple[str, int, str]]:
        """Return the working thread's frames as (file, line, function), the outermost first."""
        frames = traceback.walk_stack(sys._current_frames()[self.worker])
        return [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames][::-1]


def lifeline(driver: tuple[str, int]) -> socket.socket:
    """Open an idle connection to the driver, whose closing makes the kernel kill this process.

    That works even if the process is stopped or stuck in native code, where none of its own threads
    could end it.
    """
    connection = socket.create_connection(driver)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    return connection
