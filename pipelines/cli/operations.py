"""The commands that keep a warehouse going."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from pipelines.cli.options import Conf, Force, Overrides, date_option, read_config
from pipelines.runtime.console import answer, print_table
from pipelines.runtime.days import DAYS_PER_JOB
from pipelines.stages import ON_REQUEST, SUMMARIES

app = typer.Typer()

StageName = StrEnum("StageName", [name for name in SUMMARIES if name not in ON_REQUEST])  # type: ignore[misc]


@app.command()
def backfill(
    conf: Conf,
    first: Annotated[datetime, date_option("--from", "The first day.")],
    last: Annotated[datetime, date_option("--to", "The last day, included.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the plan.")] = False,
    until: Annotated[StageName | None, typer.Option(help="The last stage to build.")] = None,
    days_per_job: Annotated[
        int, typer.Option(min=1, help="Of the stages before train.")
    ] = DAYS_PER_JOB,
    overrides: Overrides = None,
    force: Force = False,
) -> None:
    """Build what a range of days needs and lacks. Run it again to resume."""

    config = read_config(conf, overrides)

    from pipelines.tools.operations import backfill

    backfill.backfill(
        config, first.date(), last.date(), until and str(until), force, dry_run, days_per_job
    )


@app.command()
def status(
    conf: Conf,
    first: Annotated[
        datetime | None, date_option("--from", "By default, 14 days are shown.")
    ] = None,
    last: Annotated[datetime | None, date_option("--to", "By default, the latest day.")] = None,
    overrides: Overrides = None,
) -> None:
    """Show each day by stage, and why one is stale or failed."""

    config = read_config(conf, overrides)

    from pipelines.tools.operations import status

    found = status.status(config, first and first.date(), last and last.date())
    print_table(found.table())
    for reason in found.reasons():
        answer(reason)


@app.command()
def rollback(
    conf: Conf,
    day: Annotated[datetime, date_option("--date", "A day that the unwanted model serves.")],
    model: Annotated[
        str | None, typer.Option(help="A model_id; by default, the one in service before.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Take a model out of service, and publish an earlier model's output instead."""

    config = read_config(conf, overrides)

    from pipelines.tools.operations import rollback

    rollback.rollback(config, day.date(), model)


@app.command()
def maintain(
    conf: Conf,
    keep_hours: Annotated[
        int, typer.Option(min=0, max=168, help="Of replaced table versions, and checkpoints.")
    ] = 168,
    overrides: Overrides = None,
) -> None:
    """Compact and vacuum the tables, and remove what killed runs left behind."""

    config = read_config(conf, overrides)

    from pipelines.tools.operations import maintain

    maintain.maintain(config, keep_hours)


@app.command()
def forget(
    conf: Conf,
    user: Annotated[list[str] | None, typer.Option(help="An id. It may be repeated.")] = None,
    users: Annotated[Path | None, typer.Option(help="A file with an id on each line.")] = None,
    overrides: Overrides = None,
) -> None:
    """Erase users from every table, model and export, and keep them out of later runs."""

    config = read_config(conf, overrides)

    from pipelines.tools.forgetting.forget import forget
    from pipelines.tools.forgetting.users import ids_in_file

    forget(config, [*(user or ()), *(ids_in_file(users) if users else ())])
