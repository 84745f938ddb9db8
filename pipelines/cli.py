"""The `dib` command. Spark and torch are imported only once a command needs them."""

import sys
import traceback
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from rich import print as show
from rich.table import Table

from pipelines.console import SPARK_LOG, say, show_whole
from pipelines.errors import DibError, describe

app = typer.Typer(
    help="Debiased recommendation on Spark: click logs in, unbiased scores and metrics out.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Conf = Annotated[Path, typer.Option(help="The YAML config.")]
Day = Annotated[datetime, typer.Option("--date", formats=["%Y-%m-%d"], help="The day to build.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override a config key, as train.seed=1.")
]
Force = Annotated[bool, typer.Option("--force", help="Rebuild what is up to date too.")]

HEADLINES = ("ndcg@5", "catalogue_recall@20")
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
        from pipelines.evaluate.job import read_metrics

        warehouse = nightly.run(config, day.date(), until, force).warehouse
        if until == "evaluate":
            show(metrics_table(read_metrics(warehouse, day.date())))

    return command


for name, summary in COMMANDS.items():
    app.command(name, help=summary)(stage_command("evaluate" if name == "run" else name))


@app.command()
def tune(
    conf: Conf,
    day: Day,
    out: Annotated[Path, typer.Option(help="Where the tuned config goes.", dir_okay=False)],
    trials: Annotated[int, typer.Option(min=1, help="In all, earlier runs' included.")] = 30,
    overrides: Overrides = None,
) -> None:
    """Search for training settings on the validation rows, and write them into a config."""
    from pipelines.config import load_config

    config = load_config(conf, overrides or [])
    if out.resolve() == conf.resolve():
        raise DibError("--out is the config itself, which would lose its comments; name a new file")
    if not out.parent.is_dir():
        raise DibError(f"--out: there is no folder {out.parent}")

    from pipelines.experiments import tune as tuning
    from pipelines.experiments.workbench import workbench

    with workbench(config, day.date()) as bench:
        tuning.write_config(config, tuning.tune(bench, config.train, trials), out)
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
    from pipelines.config import load_config
    from pipelines.experiments.contenders import contender

    config, shown = load_config(conf, overrides or []), words(metrics)
    tables = [
        {name: contender(config, backbone, name) for name in [baseline, *words(methods)]}
        for backbone in words(backbones) or [config.train.backbone]
    ]

    from pipelines.experiments import compare as comparing
    from pipelines.experiments.summary import as_table
    from pipelines.experiments.workbench import workbench

    lists = comparing.needs_lists(config, tables[0], shown)
    with workbench(config, day.date()) as bench:
        for contenders in tables:
            rows = comparing.compare(bench, contenders, seeds, trials, lists)
            show_whole(as_table(rows, shown, baseline))


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where the log and the tables go.")] = Path("demo"),
    rows: Annotated[int, typer.Option(min=10_000, help="Impressions to simulate.")] = 100_000,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Simulate a biased log, and compare a plain and a debiased model with the truth."""
    from pipelines.demo.compare import run_demo

    show(run_demo(folder, rows, seed))


@app.command()
def study(
    folder: Annotated[Path, typer.Option(help="Where the logs and tables go.")] = Path("demo"),
    rows: Annotated[int, typer.Option(min=10_000, help="Impressions in each log.")] = 100_000,
    seed: Annotated[int, typer.Option(min=0, help="Of the simulator.")] = 0,
    seeds: Annotated[int, typer.Option(min=2, help="Trainings of each recipe.")] = 3,
) -> None:
    """Like the demo, under no bias, position bias, popularity bias and both."""
    from pipelines.demo.study import run_study

    show_whole(run_study(folder, rows, seed, seeds))


def words(listed: str) -> list[str]:
    return listed.lower().replace(",", " ").split()


def metrics_table(metrics: dict[tuple[str, str], float]) -> Table:
    """The headline ones."""
    metrics = {
        (name, metric): value
        for (name, metric), value in metrics.items()
        if name in ("all", "uniform") and ("@" not in metric or metric.endswith(HEADLINES))
    }
    slices = sorted({name for name, _ in metrics})
    table = Table("metric", *slices)
    for metric in sorted({metric for _, metric in metrics}):
        spelling = ",.0f" if metric == "rows" else ".4f"
        values = (metrics.get((name, metric)) for name in slices)
        table.add_row(metric, *("" if v is None else format(v, spelling) for v in values))
    return table


def main(arguments: Sequence[str] | None = None) -> None:
    """Any failure ends in one line and a non-zero exit."""
    keep_log = False
    try:
        app(arguments)
    except DibError as error:
        say(f"error: {describe(error)}")
        sys.exit(1)
    except Exception as error:
        keep_log = True
        with SPARK_LOG.open("a") as log:
            traceback.print_exc(file=log)
        say(f"error: {describe(error)} (details in {SPARK_LOG})")
        sys.exit(1)
    finally:
        if not keep_log:
            SPARK_LOG.unlink(missing_ok=True)
