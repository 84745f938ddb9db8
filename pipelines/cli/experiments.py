"""The commands that try methods out."""

from pathlib import Path
from typing import Annotated

import typer
from rich import print as show

from pipelines.cli.options import Conf, Day, Overrides, read_config
from pipelines.runtime.console import print_table, say

app = typer.Typer()


@app.command()
def tune(
    conf: Conf,
    day: Day,
    out: Annotated[Path, typer.Option(help="Where the tuned config goes.", dir_okay=False)],
    trials: Annotated[int, typer.Option(min=1, help="In all, earlier runs' included.")] = 30,
    overrides: Overrides = None,
) -> None:
    """Search for training settings on the validation rows, and write them into a config."""

    config = read_config(conf, overrides)

    from pipelines.tools.experiments.tune import tune_into

    tune_into(config, conf, day.date(), trials, out)
    say(f"Wrote {out}")


@app.command()
def compare(
    conf: Conf,
    day: Day,
    methods: Annotated[str, typer.Option(help="Comma-separated, as ips,dib,dib-no-b.")] = "dib",
    baseline: Annotated[str, typer.Option(help="The method that is always run.")] = "plain",
    backbones: Annotated[str, typer.Option(help="Comma-separated; by default the config's.")] = "",
    metrics: Annotated[str, typer.Option(help="Comma-separated; those to print.")] = "auc",
    seeds: Annotated[int, typer.Option(min=2)] = 5,
    trials: Annotated[int, typer.Option(min=0, help="Tuning trials for each method.")] = 0,
    overrides: Overrides = None,
) -> None:
    """Train methods over several seeds, and say which beat the baseline on the day."""
    from pipelines.tools.experiments.contenders import contender

    config, shown = read_config(conf, overrides), words(metrics)
    tables = [
        {name: contender(config, backbone, name) for name in [baseline, *words(methods)]}
        for backbone in words(backbones) or [config.train.backbone]
    ]

    from pipelines.tools.experiments import compare as comparing
    from pipelines.tools.experiments.summary import as_table
    from pipelines.tools.experiments.workbench import workbench

    lists = comparing.needs_lists(config, tables[0], shown)
    with workbench(config, day.date()) as bench:
        for contenders in tables:
            rows = comparing.compare(bench, contenders, seeds, trials, lists)
            print_table(as_table(rows, shown, baseline))


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the log and the tables go.")] = Path("demo"),
    rows: Annotated[int, typer.Option(min=10_000, help="Impressions to simulate.")] = 200_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate a biased log, and compare a plain and a debiased model with the truth."""
    from pipelines.tools.demo.compare import run_demo

    show(run_demo(folder, rows, seed))


def words(listed: str) -> list[str]:
    return listed.lower().replace(",", " ").split()
