"""A rank's side of the watch: it tells the driver how it fares, and cannot outlive the driver."""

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
# Starts a beat. Whatever else is on the connection was written by faulthandler.
MARK = "\x1e"
# Notices within half a minute that the driver's host has gone without closing the connection.
KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 4}


@dataclass
class Beat:
    phase: str = "starting"  # then "working", and "finished" or "failed"
    moves: int = 0  # grows with any progress
    waits_for: str = ""  # empty unless the rank depends on the others to go on
    stack: list[tuple[str, int, str]] = field(default_factory=list)  # file, line, function
    news: str | None = None  # the latest, as JSON
    error: tuple[str, str, str] | None = None  # class, message, traceback


class Heartbeat:
    """A rank that fails inside this block reports it, and stays until the driver ends it. Were it
    to leave first, the others would fail too, and Spark would kill them."""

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
        self.depth = len(self.stack()) - 2  # Spark's frames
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
        self.state.moves += 1
        self.state.waits_for = waits_for

    def begin_work(self) -> None:
        self.move()
        self.state.phase = "working"
        self.beat()  # the work may freeze before the next one

    def send(self, news: Any) -> None:
        self.state.news = json.dumps(news)
        self.move()

    def keep_beating(self) -> None:
        while True:
            # Fires only if native code keeps the interpreter's lock, and so silences this thread.
            faulthandler.dump_traceback_later(self.stall_seconds / 2, file=self.connection)
            self.beat()
            if self.is_over.wait(BEAT_SECONDS):
                return

    def beat(self) -> None:
        # A rank that is stopped or killed cannot say where it stands, so every beat does.
        with self.lock:
            self.state.stack = self.stack()[self.depth :]
            self.connection.sendall(f"{MARK}{json.dumps(vars(self.state))}\n".encode())

    def stack(self) -> list[tuple[str, int, str]]:
        frames = traceback.walk_stack(sys._current_frames()[self.worker])
        return [(f.f_code.co_filename, line, f.f_code.co_name) for f, line in frames][::-1]


def lifeline(driver: tuple[str, int]) -> socket.socket:
    """A silent connection. When the driver's end closes, the kernel kills this process, even one
    that is stopped or stuck in native code, where no thread of its own could."""
    connection = socket.create_connection(driver)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    return connection
