"""The commands that get a new log going."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from pipelines.cli.options import Conf, Overrides
from pipelines.runtime.console import answer
from pipelines.runtime.errors import DibError

app = typer.Typer()


def role(summary: str) -> Any:
    return typer.Option(help=summary, rich_help_panel="Roles: a column, an expression, or none")


@app.command()
def init(
    log: Annotated[str, typer.Argument(help="A file, a folder, a quoted glob or a table.")],
    dimensions: Annotated[
        list[str] | None, typer.Argument(help="Of users, items and so on.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("dib.yaml"),
    user: Annotated[str | None, role("Who saw it.")] = None,
    item: Annotated[str | None, role("What was shown.")] = None,
    label: Annotated[str | None, role("Whether it was clicked; true if all were.")] = None,
    time: Annotated[str | None, role("When.")] = None,
    position: Annotated[str | None, role("Where.")] = None,
    propensity: Annotated[str | None, role("The chance of showing it.")] = None,
    uniform: Annotated[str | None, role("Whether it was shown at random.")] = None,
    shuffled: Annotated[str | None, role("Whether its slate was in a random order.")] = None,
    request: Annotated[str | None, role("What rows shown together share.")] = None,
    ranker_score: Annotated[str | None, role("The logging ranker's score.")] = None,
    time_format: Annotated[str | None, typer.Option(help="As dd/MM/yyyy HH:mm.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(help="COLUMN or COLUMN=LOG_COLUMN, for each dimension.")
    ] = None,
    columns: Annotated[str | None, typer.Option(help="Of a log with no header: a,b,c.")] = None,
    file_format: Annotated[
        str | None,
        typer.Option("--format", help="Of the log: csv, json, parquet, orc, avro or delta."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of text files that are not UTF-8.")] = None,
) -> None:
    """Sample a log and its dimension tables, and write a commented config for them."""
    from pipelines.io.outside import source_at
    from pipelines.io.sources.settings import Format

    if file_format not in (None, *get_args(Format)):
        raise DibError(
            f"--format must be one of {', '.join(get_args(Format))}, not {file_format!r}"
        )
    shared = {"options": {"encoding": encoding} if encoding else {}}
    names = columns and [name.strip() or "unnamed" for name in columns.split(",")]
    source = source_at(log, format=file_format, columns=names, **shared)
    others = [source_at(path, **shared) for path in dimensions or []]
    given = {"user": user, "item": item, "label": label, "time": time, "position": position}
    given |= {"propensity": propensity, "uniform": uniform, "time_format": time_format}
    given |= {"shuffled": shuffled, "request": request, "ranker_score": ranker_score}

    from pipelines.tools.onboarding.init import init

    answer(init(source, others, {name: v for name, v in given.items() if v}, key or [], out))


@app.command()
def check(conf: Conf, overrides: Overrides = None) -> None:
    """Check a config against its data and this environment, and list every problem."""
    from pipelines.tools.onboarding.check import check

    if count := len(check(conf, overrides or [], answer)):
        raise DibError(f"{count} problem{'s' * (count > 1)} found")
