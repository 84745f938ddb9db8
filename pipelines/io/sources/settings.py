"""The settings that every source of rows has."""

from typing import Literal

from pydantic import Field

from pipelines.runtime.settings import Location, Options, Section, Text


class Source(Section):
    """Where a table of input rows is, and how its files are read."""

    path: Location
    """The rows are read from this file, folder, glob or Delta table."""

    format: Literal["csv", "json", "parquet", "delta"] | None = None
    """The files are in this format, where `json` means JSON Lines. By default a Delta table is
    recognised by its log, and a file by its extension."""

    columns: list[Text] | None = None
    """These names are given to the columns of a CSV file that has no header."""

    options: Options = {}
    """These options are passed to Spark's reader, such as `sep` or `encoding`."""

    time_format: Text | None = None
    """Times are read with this Spark datetime pattern, such as `dd/MM/yyyy HH:mm`. Without one,
    they must be year-first dates or epoch times."""

    # A fingerprint covers all of a source's settings. An unset `where` is left out of them, so that
    # it changes no stored fingerprint.
    where: Text | None = Field(default=None, exclude_if=lambda where: where is None)
    """Only the rows that meet this SQL condition are read."""
