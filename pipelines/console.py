"""Progress on standard error: live on a terminal, plain lines elsewhere."""

import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

SPARK_LOG = Path(tempfile.gettempdir(), f"dib-spark-{uuid.uuid4().hex[:8]}.log")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

# Takes what is being done now, and the share of it that is done.
Report = Callable[[str, float], None]


def say(message: str) -> None:
    console.print(message)


def show_whole(table: Table) -> None:
    """On standard output. Into a file or a pipe, no cell is wrapped."""
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def activity(title: str) -> Iterator[Report]:
    """Show that `title` is under way, and afterwards how long it took."""
    started, last = time.monotonic(), ""
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), text, BarColumn(), TimeElapsedColumn())
    live = console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=not live) as progress:
        task = progress.add_task(title, total=None)

        def report(detail: str, share: float) -> None:
            nonlocal last
            progress.update(task, description=f"{title}: {detail}", total=1.001, completed=share)
            if not live and detail != last:
                say(f"  {detail}")
            last = detail

        if not live:
            say(f"{title} ...")
        yield report
    say(f"{title}: done in {time.monotonic() - started:.1f} s")
