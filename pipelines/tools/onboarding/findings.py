"""Collects the results of checks, so that one failure does not stop the others."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipelines.runtime.errors import describe

Tell = Callable[[str], None]


class Findings:
    """The problems that `dib check` has found. Each result goes to `tell` at once."""

    def __init__(self, tell: Tell) -> None:
        self.tell = tell
        self.problems: list[str] = []

    @contextmanager
    def of(self, subject: str) -> Iterator[list[str]]:
        """Run the block as one check of `subject`, and report "ok" if it adds no problem.

        An error in the block is recorded as a problem, and ends only the block. The block may
        append remarks to the yielded list, which are shown on the "ok" line.
        """
        remarks, before = list[str](), len(self.problems)
        try:
            yield remarks
        except Exception as error:
            self.problem(subject, describe(error))
        else:
            if len(self.problems) == before:
                self.tell(f"ok       {subject}{': ' * bool(remarks)}{', '.join(remarks)}")

    def advise(self, subject: str, message: str) -> None:
        """Report something that would not stop a run. The check still passes."""
        self.tell(f"advice   {subject}: {message}")

    def problem(self, subject: str, message: str) -> None:
        """Record and report a problem, unless the same message has been reported already."""
        if message not in self.problems:
            self.problems.append(message)
            self.tell(f"PROBLEM  {subject}: {message}")
