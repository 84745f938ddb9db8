"""The settings that every source of rows has."""

from typing import Literal

from pydantic import Field

from pipelines.runtime.settings import Location, Options, Section, Text


class Source(Section):
    path: Location
    """A file, a folder, a glob or a Delta table."""

    format: Literal["csv", "json", "parquet", "delta"] | None = None
    """`csv`, `json` (JSON Lines), `parquet` or `delta`."""

    columns: list[Text] | None = None
    """The column names of a CSV file that has no header."""

    options: Options = {}
    """Options for Spark's reader, such as `sep` or `encoding`."""

    time_format: Text | None = None
    """A Spark datetime pattern, such as `dd/MM/yyyy HH:mm`."""

    # Fingerprints hold whole sources, and must stay as they are for a source that has no `where`.
    where: Text | None = Field(default=None, exclude_if=lambda where: where is None)
    """A SQL condition on the columns. Other rows are not read."""
