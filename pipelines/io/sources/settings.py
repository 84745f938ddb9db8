"""The settings that every source of rows has."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pipelines.runtime.settings import CatalogName, Location, Options, Section, Text

Format = Literal["csv", "json", "parquet", "orc", "avro", "delta"]


class Source(Section):
    """Where a table of input rows is, and how its files are read."""

    path: Location | None = None
    """The rows are read from this file, folder, glob or Delta table. Give this or `table`."""

    table: CatalogName | None = Field(default=None, exclude_if=lambda table: table is None)
    """The rows are read from the table or view of this name in Spark's catalog."""

    format: Format | None = None
    """The files are in this format, where `json` means JSON Lines. By default a Delta table is
    recognised by its log, and a file by its extension."""

    columns: list[Text] | None = None
    """These names are given to the columns of a CSV file that has no header."""

    options: Options = {}
    """These options are passed to Spark's reader, such as `sep` or `encoding`."""

    time_format: Text | None = None
    """Times are read with this Spark datetime pattern, such as `dd/MM/yyyy HH:mm`. Without one,
    they must be year-first dates or epoch times."""

    # A fingerprint covers all of a source's settings. An unset `where` or `table` is left out of
    # them, so that it changes no stored fingerprint.
    where: Text | None = Field(default=None, exclude_if=lambda where: where is None)
    """Only the rows that meet this SQL condition are read."""

    @property
    def origin(self) -> str:
        """Return the path or the table's name."""
        return self.path or self.table or ""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either `path` (files) or `table` (a name in Spark's catalog)")
        if self.table and (self.format or self.columns):
            raise ValueError("a `table` takes no `format` or `columns`, which the catalog knows")
        return self
