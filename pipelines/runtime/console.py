"""Shows progress on standard error: live on a terminal, else as plain lines or as JSON lines."""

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

# A progress callback. It takes a description of the current step, and the share done, from 0 to 1.
Report = Callable[[str, float], None]


def is_json() -> bool:
    """Return whether `DIB_LOG_FORMAT` asks for messages as JSON lines."""
    return os.environ.get("DIB_LOG_FORMAT", "").lower() == "json"


def say(message: str, level: str = "info", **json_fields: object) -> None:
    """Print a message on standard error, with any secrets hidden.

    `json_fields` appear only in JSON lines. They repeat parts of the message for a program to read.
    """
    message = redact(message)
    if is_json():
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = {"time": now, "level": level, "message": message.strip(), **json_fields}
        print(json.dumps(line, default=str), file=sys.stderr, flush=True)
    else:
        console.print(message if level == "info" else f"{level}: {message}")


def answer(text: str) -> None:
    """Print a command's result on standard output, with any secrets hidden."""
    print(redact(text), flush=True)


def print_table(table: Table) -> None:
    """Print the table on standard output. In a file or a pipe, no cell is wrapped."""
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


@contextmanager
def activity(title: str, **json_fields: object) -> Iterator[Report]:
    """Show that `title` is under way while the block runs, and afterwards how long it took.

    The block gets a callback with which to report its progress.
    """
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
                say(f"  {detail}", "info", **json_fields)
            last = detail

        if not live:
            say(f"{title} ...", "info", **json_fields)
        yield report
    seconds = round(time.monotonic() - started, 1)
    say(f"{title}: done in {seconds} s", "info", **json_fields, seconds=seconds)
