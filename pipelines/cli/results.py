"""The commands that show what a model is worth, and hand it to serving."""

from datetime import datetime
from typing import Annotated

import typer

from pipelines.cli.options import Conf, Force, Overrides, date_option, read_config
from pipelines.runtime.console import answer, print_table
from pipelines.runtime.errors import DibError
from pipelines.stages import SUMMARIES

app = typer.Typer()


@app.command()
def report(
    conf: Conf,
    day: Annotated[datetime, date_option("--date", "A day that was run, or compared on.")],
    out: Annotated[str | None, typer.Option(help="The page; by default in the warehouse.")] = None,
    overrides: Overrides = None,
) -> None:
    """Write one HTML page on the day's log and model, and print its path."""

    config = read_config(conf, overrides)

    from pipelines.tools.report.page import write_report

    answer(write_report(config, day.date(), out))


@app.command()
def abtest(
    conf: Conf,
    arm: Annotated[str, typer.Option(help="The log's column that names each row's arm.")],
    control: Annotated[str | None, typer.Option(help="The arm to compare with.")] = None,
    share: Annotated[
        list[str] | None, typer.Option(help="An arm's planned share of users, as b=0.1.")
    ] = None,
    first: Annotated[datetime | None, date_option("--from", "By default, the log's first.")] = None,
    last: Annotated[datetime | None, date_option("--to", "Included.")] = None,
    overrides: Overrides = None,
) -> None:
    """Read out an A/B test: the lift by day and overall, and a check of the sample ratio."""

    config = read_config(conf, overrides)
    try:
        shares = {name: float(n) for name, _, n in (one.rpartition("=") for one in share or [])}
    except ValueError:
        raise DibError("--share: expected ARM=NUMBER, such as control=0.9") from None

    from pipelines.tools.experiments import abtest

    days = first and first.date(), last and last.date()
    found = abtest.abtest(config, arm, *days, control, shares)
    print_table(found.table())
    answer("\n".join(found.findings()))


@app.command(help=SUMMARIES["export"])
def export(
    conf: Conf,
    day: Annotated[datetime, date_option("--date", "The day to serve. It needs no log yet.")],
    out: Annotated[
        str | None, typer.Option(help="Gets a folder for the model; by default in the warehouse.")
    ] = None,
    overrides: Overrides = None,
    force: Force = False,
) -> None:

    config = read_config(conf, overrides)

    from pipelines.tools.operations import export

    answer(export.export(config, day.date(), out, force))


@app.command()
def predict(
    conf: Conf,
    day: Annotated[datetime, date_option("--date", "The day to serve. It needs no log yet.")],
    source: Annotated[str, typer.Option("--input", help="The candidates: a path or schema.table.")],
    target: Annotated[str, typer.Option("--output", help="A Delta table: a path or schema.table.")],
    overrides: Overrides = None,
) -> None:
    """Score a table of candidate rows with the model in service."""

    config = read_config(conf, overrides)

    from pipelines.tools.operations import predict

    answer(f"Wrote {predict.predict(config, day.date(), source, target):,} rows to {target}")
