"""Keeps a lock alive in the background, and notices when that has failed for too long."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pipelines.runtime.errors import DibError

RENEW_SECONDS = 10
LEASE_SECONDS = 120  # a lock from another machine expires this long after its last renewal
LOST_SECONDS = 90  # its owner gives it up sooner, which allows for clocks that differ


class Lease:
    def __init__(self, renew: Callable[[], bool], if_lost: Callable[[], None] | None) -> None:
        """`renew` returns whether the lock is still held. `if_lost` must stop the owner's work."""
        self.renew_lock, self.if_lost = renew, if_lost
        self.deadline, self.is_lost = time.monotonic() + LOST_SECONDS, False

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew the lease while the block runs. Raise a `DibError` if `if_lost` was called."""
        try:
            # A renewal may hang for minutes, so another thread watches the time.
            with repeating(self.renew, RENEW_SECONDS), repeating(self.watch, RENEW_SECONDS / 10):
                yield
        finally:
            if self.is_lost:
                raise DibError(
                    "the warehouse was out of reach for so long that this run lost its lock, and "
                    "it has stopped so as not to write over another; run it again"
                )

    def renew(self) -> None:
        started = time.monotonic()
        self.deadline = started + LOST_SECONDS if self.renew_lock() else started

    def watch(self) -> None:
        if self.if_lost and not self.is_lost and time.monotonic() > self.deadline:
            self.is_lost = True
            self.if_lost()


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Call `action` every `seconds` in a thread while the block runs, and ignore its errors."""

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
