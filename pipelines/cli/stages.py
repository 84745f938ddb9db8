"""`dib run`, and a command for each stage."""

from collections.abc import Callable

import typer
from rich import print as show

from pipelines.cli.options import Conf, Day, Force, Overrides

app = typer.Typer()

COMMANDS = {
    "run": "Build whatever the day needs and lacks, through every stage.",
    "ingest": "Read the log into `events` and `rejected`.",
    "stats": "Build `item_stats` and `position_stats`.",
    "features": "Build `features`.",
    "train": "Train the day's model on the days before it.",
    "score": "Score the day's events into `predictions`.",
    "recommend": "Write each user's best items into `recommendations`. Needs no log of the day.",
    "evaluate": "Compute the day's `metrics`.",
}


def stage_command(until: str) -> Callable[..., None]:
    def command(conf: Conf, day: Day, overrides: Overrides = None, force: Force = False) -> None:
        from pipelines.config import load_config

        config = load_config(conf, overrides or [])

        from pipelines import nightly
        from pipelines.evaluate.headlines import headlines
        from pipelines.evaluate.job import read_metrics

        warehouse = nightly.run(config, day.date(), until, force).warehouse
        if until == "evaluate":
            show(*headlines(read_metrics(warehouse, day.date())))

    return command


for name, summary in COMMANDS.items():
    app.command(name, help=summary)(stage_command("evaluate" if name == "run" else name))
