"""The options that several commands take."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from pipelines.config import Config


def date_option(flag: str, summary: str) -> Any:
    return typer.Option(flag, formats=["%Y-%m-%d"], help=summary)


Conf = Annotated[Path, typer.Option(help="The YAML config.")]
Day = Annotated[datetime, date_option("--date", "The day to build.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override a config key, as train.seed=1.")
]
Force = Annotated[bool, typer.Option("--force", help="Rebuild what is up to date too.")]


def read_config(conf: Path, overrides: list[str] | None) -> Config:
    """Each command calls this before it imports Spark, so that a wrong config fails at once."""
    from pipelines.config import load_config

    return load_config(conf, overrides or [])
