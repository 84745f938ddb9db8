"""Checks that go on after one has failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipelines.runtime.errors import describe

Tell = Callable[[str], None]


class Findings:
    """Each is told as soon as it is known."""

    def __init__(self, tell: Tell) -> None:
        self.tell = tell
        self.problems: list[str] = []

    @contextmanager
    def of(self, subject: str) -> Iterator[list[str]]:
        """An error in the block is a problem, and ends only the block. It may add remarks."""
        remarks, before = list[str](), len(self.problems)
        try:
            yield remarks
        except Exception as error:
            self.problem(subject, describe(error))
        else:
            if len(self.problems) == before:
                self.tell(f"ok       {subject}{': ' * bool(remarks)}{', '.join(remarks)}")

    def advise(self, subject: str, message: str) -> None:
        """Of something that would stop no run, so that the check still passes."""
        self.tell(f"advice   {subject}: {message}")

    def problem(self, subject: str, message: str) -> None:
        if message not in self.problems:
            self.problems.append(message)
            self.tell(f"PROBLEM  {subject}: {message}")
