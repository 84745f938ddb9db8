"""The default recipe against plain training, in simulated worlds with each kind of bias."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from rich import box
from rich.table import Table

from pipelines.config import load_config
from pipelines.console import activity, say
from pipelines.demo.compare import RECIPES, claim, top_pick, with_truth
from pipelines.demo.simulate import simulate
from pipelines.demo.world import World
from pipelines.experiments.summary import against_baseline, margin, summarise
from pipelines.experiments.workbench import Workbench, workbench
from pipelines.session import start_spark

BIASES = {
    "none": World(position_bias=0, feedback=0),
    "position": World(),
    "popularity": World(position_bias=0, conformity=0.5),
    "both": World(conformity=0.5),
}
# For each of the demo's two configs, the recipes that share its features, and their methods.
METHODS = {"plain": {"plain": "plain"}, "debiased": {"no DIB": "plain", "default": "dib"}}


def run_study(folder: Path, rows: int, seed: int, seeds: int) -> Table:
    claim(folder)
    columns = ("bias", "plain", "no DIB", "default", "default against plain", "gap closed", "γ")
    table = Table(*columns, title="The top pick's true relevance", box=box.MARKDOWN)
    table.caption = "± is a 95% interval over seeds"
    for bias, kind in BIASES.items():
        world = replace(kind, rows=rows, seed=seed)
        with activity(f"Simulating {rows:,} impressions (bias: {bias})"):
            path = simulate(start_spark({}, workers=1), world, folder / bias)
        picks: dict[str, np.ndarray] = {}
        for recipe, methods in METHODS.items():
            config = load_config(path, [*RECIPES[recipe], "train.workers=1"])
            with workbench(config, world.last_day) as bench:
                picks |= {name: top_picks(bench, m, seeds) for name, m in methods.items()}
        runs = ([{("", "pick"): pick} for pick in picks[name]] for name in ("default", "plain"))
        (gain,) = summarise(*runs)
        cells = [
            *(f"{values.mean():.3f} ± {margin(values):.3f}" for values in picks.values()),
            against_baseline(gain),
            f"{gain['difference'] / (1 - picks['plain'].mean()):.0%}",
            f"{bench.training.conformity:.2f}",
        ]
        say(f"{bias}: {', '.join(cells)}")
        table.add_row(bias, *cells)
    return table


def top_picks(bench: Workbench, method: str, seeds: int) -> np.ndarray:
    picks = []
    with activity(f"Training {method}") as report:
        for seed in range(seeds):
            report(f"seed {seed + 1} of {seeds}", seed / seeds)
            model = bench.trained(replace(bench.job.config.train, method=method, seed=seed))
            predictions = bench.predictions([model.folder])
            picks.append(top_pick(with_truth(predictions, bench.job.warehouse, bench.day)))
    return np.array(picks)
