"""`dib run`, and a command for each stage."""

from collections.abc import Callable

import typer
from rich import print as show

from pipelines.cli.options import Conf, Day, Force, Overrides, read_config
from pipelines.stages import SUMMARIES

app = typer.Typer()


def stage_command(until: str | None) -> Callable[..., None]:
    def command(conf: Conf, day: Day, overrides: Overrides = None, force: Force = False) -> None:

        config = read_config(conf, overrides)

        from pipelines import nightly
        from pipelines.stages.evaluate.headlines import headlines
        from pipelines.stages.evaluate.stage import read_metrics

        run = nightly.run(config, day.date(), until, force)
        if day.date() in run.plan.needed["evaluate"]:
            model = run.models.serving(["score"])[day.date()]
            show(*headlines(read_metrics(run.warehouse.read("metrics"), day.date(), model)))

    return command


app.command("run", help="Build whatever the day needs and lacks.")(stage_command(None))
for name, summary in SUMMARIES.items():
    if name != "export":  # which has options of its own
        app.command(name, help=summary)(stage_command(name))
