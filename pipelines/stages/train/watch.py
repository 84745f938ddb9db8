"""Follow the ranks' heartbeats on the driver, and decide which has failed, died or stalled."""

import json
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from socketserver import StreamRequestHandler
from threading import Event
from traceback import format_list
from typing import Any

from pipelines.runtime.errors import DibError
from pipelines.stages.train.heartbeat import MARK, Beat
from pipelines.stages.train.rendezvous import POLL_SECONDS, Service

START_SECONDS = 120  # a rank has at least this long to start, and to hand back its result
GRACE_SECONDS = 2  # how long to wait for the cause of a broken exchange to show itself
EXIT_SECONDS = 5


class RankError(DibError):
    """Says that a rank failed, died or stalled. `trace` is its traceback or last known stack."""

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace.rstrip()


@dataclass
class Rank:
    """What the driver knows of one rank. Times are on the watch's clock."""

    number: int
    host: str = ""
    beat: Beat = field(default_factory=Beat)
    last_beat_time: float = 0  # when its last beat came
    moved: float = 0  # when it last made progress
    dump: str = ""  # from faulthandler
    shown_news: str | None = None
    is_lost: bool = False  # true once Spark has given up on the task that ran it

    def __str__(self) -> str:
        is_remote = self.host and not self.host.startswith("127.")
        return f"rank {self.number}" + (f" on {self.host}" if is_remote else "")

    def last_known_stack(self) -> str:
        """Return the rank's last known stack as text for an error, or "" if none is known."""
        frames = "".join(format_list([(*frame, None) for frame in self.beat.stack]))
        stack = self.dump.partition("\nExtension modules")[0] or frames
        return stack and f"Where {self} was last seen:\n{stack}"

    def ending(self) -> Exception:
        """Return the exception to raise for this rank, which has failed or died."""
        if not self.beat.error:
            fatal = re.search(r"Fatal Python error: (.+)", self.dump)
            killed = "it was killed, perhaps for lack of memory"
            cause = fatal[1] if fatal else "Spark lost its executor" if self.is_lost else killed
            return RankError(f"{self} died: {cause}", self.last_known_stack())
        kind, message, trace = self.beat.error
        if kind == "DibError":
            return DibError(message)
        if kind == "DivergedError":  # no rank's fault. Its class would make the driver load torch
            return ArithmeticError(f"{kind}: {message}")
        cause = ": ".join(filter(None, [kind, message.strip().partition("\n")[0]]))
        return RankError(f"{self} failed: {cause}", trace)


class Watch(Service):
    """The server that receives the ranks' heartbeats.

    Leaving its `with` block kills every rank that has not finished.
    """

    def __init__(self, host: str, token: str, ranks: int, stall_seconds: float) -> None:
        super().__init__(host, Listener)
        self.ranks = [Rank(number) for number in range(ranks)]
        self.by_greeting = {f"{token} {rank.number}\n".encode(): rank for rank in self.ranks}
        self.stall_seconds = stall_seconds
        self.connections: set[socket.socket] = set()
        self.ended: list[Rank] = []  # the ranks that failed or died, the earliest first
        self.has_failure = Event()  # set once any rank has failed or died
        self.clock, self.checked = 0.0, time.monotonic()

    def process_request(self, request: Any, address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, address)

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + EXIT_SECONDS
        while self.connections and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def take_news(self) -> Iterator[Any]:
        """Yield each rank's latest news, unless it was yielded before."""
        for rank in self.ranks:
            if (news := rank.beat.news) and news != rank.shown_news:
                rank.shown_news = news
                yield json.loads(news)

    def check(self, is_last: bool = False) -> None:
        """Raise if a rank has failed, died or stalled, or if all ranks wait for each other.

        Call this several times a second. With `is_last`, raise a rank's error at once, without
        waiting for its cause to show itself.
        """
        # Time in which the driver itself stood still, and heard nothing, is no rank's fault.
        now = time.monotonic()
        self.clock, self.checked = self.clock + min(now - self.checked, 1), now
        if ended := list(self.ended):
            # An error inside an exchange is most often the result of another rank's death.
            causes = [rank for rank in ended if not (rank.beat.error and rank.beat.waits_for)]
            if causes or is_last or self.clock - ended[0].last_beat_time > GRACE_SECONDS:
                raise (causes or ended)[0].ending()
            return
        for rank in self.ranks:
            if self.clock - (
                rank.last_beat_time if rank.beat.waits_for else rank.moved
            ) > self.limit(rank):
                raise self.stall(rank)
        if all(r.beat.waits_for and r.last_beat_time - r.moved > self.limit(r) for r in self.ranks):
            waits = "; ".join(f"{rank} for {rank.beat.waits_for}" for rank in self.ranks)
            raise RankError(
                f"every rank has waited {self.limit(self.ranks[0]):g} s: {waits}",
                "".join(rank.last_known_stack() for rank in self.ranks),
            )

    def limit(self, rank: Rank) -> float:
        """Return how many seconds the rank may go without progress."""
        is_working = rank.beat.phase == "working"
        return self.stall_seconds if is_working else max(self.stall_seconds, START_SECONDS)

    def stall(self, rank: Rank) -> RankError:
        """Return the error for a rank that never started, or has stopped making progress."""
        limit = self.limit(rank)
        if not rank.host:
            return RankError(f"{rank} did not start in {limit:g} s; has Spark a free slot for it?")
        is_silent = self.clock - rank.last_beat_time > limit / 2
        how = ", and its process is stopped or does not answer" if is_silent else ""
        return RankError(
            f"{rank} stalled: no progress for {limit:g} s{how}", rank.last_known_stack()
        )


class Listener(StreamRequestHandler):
    """Handles one connection from a rank: its heartbeat, or its lifeline, a silent connection whose
    closing ends the rank."""

    server: Watch

    def handle(self) -> None:
        """Read a rank's beats until they end. If it had not finished, record it as ended."""
        watch, rank = self.server, None
        with suppress(OSError, ValueError):  # a death can cut the connection or a beat short
            # A lifeline says nothing, and so stays here until it closes.
            if rank := watch.by_greeting.get(self.rfile.readline(100)):
                if rank.host:  # Spark has started it again, but the others cannot take it back
                    rank.is_lost = True
                else:
                    rank.host = self.client_address[0]
                    self.follow(rank)
        if rank and (rank.is_lost or rank.beat.phase != "finished"):
            watch.ended.append(rank)
            watch.has_failure.set()
        watch.connections.discard(self.request)

    def follow(self, rank: Rank) -> None:
        """Update `rank` from each beat, until the connection closes or a beat has an error."""
        for line in self.rfile:
            dumped, _, text = line.decode(errors="replace").partition(MARK)
            rank.dump += dumped
            if not text:
                continue
            beat, rank.last_beat_time = Beat(**json.loads(text)), self.server.clock
            if beat.moves != rank.beat.moves or not rank.beat.stack:
                rank.moved = rank.last_beat_time
            rank.beat = beat
            if beat.error:
                return
            if "Fatal" not in rank.dump:  # the rank was only slow, so its stack dump is stale
                rank.dump = ""
