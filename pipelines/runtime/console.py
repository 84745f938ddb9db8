"""Progress on standard error: live on a terminal, plain lines elsewhere, JSON lines on request."""

import json
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from pipelines.runtime.secrets import redact

SPARK_LOG = Path(tempfile.gettempdir(), f"dib-spark-{uuid.uuid4().hex[:8]}.log")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

# Takes what is being done now, and the share of it that is done.
Report = Callable[[str, float], None]


def is_json() -> bool:
    return os.environ.get("DIB_LOG_FORMAT", "").lower() == "json"


def say(message: str, level: str = "info", **facts: object) -> None:
    """`facts` repeat parts of the message, for a program that reads JSON."""
    message = redact(message)
    if is_json():
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = {"time": now, "level": level, "message": message.strip(), **facts}
        print(json.dumps(line, default=str), file=sys.stderr, flush=True)
    else:
        console.print(message if level == "info" else f"{level}: {message}")


def answer(text: str) -> None:
    """On standard output."""
    print(redact(text), flush=True)


def show_whole(table: Table) -> None:
    """On standard output. Into a file or a pipe, no cell is wrapped."""
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def activity(title: str, **facts: object) -> Iterator[Report]:
    """Show that `title` is under way, and afterwards how long it took."""
    started, last = time.monotonic(), ""
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), text, BarColumn(), TimeElapsedColumn())
    live = console.is_terminal and not is_json()
    with Progress(*columns, console=console, transient=True, disable=not live) as progress:
        task = progress.add_task(title, total=None)

        def report(detail: str, share: float) -> None:
            nonlocal last
            progress.update(task, description=f"{title}: {detail}", total=1.001, completed=share)
            if not live and detail != last:
                say(f"  {detail}", "info", **facts)
            last = detail

        if not live:
            say(f"{title} ...", "info", **facts)
        yield report
    seconds = round(time.monotonic() - started, 1)
    say(f"{title}: done in {seconds} s", "info", **facts, seconds=seconds)
