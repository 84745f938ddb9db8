"""Every world and seed in turn, and the means."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.quality import music_lab
from benchmarks.quality.trial import OURS, run
from benchmarks.quality.worlds import simulated
from benchmarks.worlds import WORLDS
from pipelines.runtime.console import say
from pipelines.runtime.session import start_spark

MUSIC_LAB = "music_lab"


def measure(
    names: Sequence[str], rows: int, seeds: Sequence[int], trials: int, data: Path
) -> dict[str, float]:
    """Each contender's mean in each world. `regret_ratio` is the default's regret over the best
    peer's, summed over the simulated worlds, where the best peer is chosen for each world."""
    results = []
    for world, seed, figures in every_run(names or [*WORLDS, MUSIC_LAB], rows, seeds, trials, data):
        say(f"{world}, seed {seed}: " + ", ".join(f"{n} {v:.3f}" for n, v in figures.items()))
        results.append(figures | {"world": world})
    means = pd.DataFrame(results).groupby("world", sort=False).mean()
    found = {f"{world}_{name}": value for (world, name), value in means.stack().items()}
    if len(regret := 1 - means[means.index.isin(list(WORLDS))]):
        of_best_peer = regret.drop(columns=list(OURS)).min(axis=1)
        found["regret_ratio"] = regret["default"].sum() / of_best_peer.sum()
    return found


def every_run(
    names: Sequence[str], rows: int, seeds: Sequence[int], trials: int, data: Path
) -> Iterator[tuple[str, int, dict[str, float]]]:
    """A seed draws the simulated world. In the Music Lab it seeds the training."""
    spark = start_spark({}, workers=1)
    for seed in seeds:
        for name in (name for name in names if name != MUSIC_LAB):
            with tempfile.TemporaryDirectory() as folder:
                yield name, seed, run(simulated(spark, name, rows, seed, Path(folder)), trials)
    if MUSIC_LAB in names and not (data / MUSIC_LAB).is_dir():
        say(f"Leaving out the Music Lab: there is no folder {data / MUSIC_LAB}")
    elif MUSIC_LAB in names:
        for name, log, truth in music_lab.worlds(data / MUSIC_LAB):
            with tempfile.TemporaryDirectory() as folder:
                figures = run(music_lab.trial(log, truth, seeds[0], Path(folder)), trials)
            yield name, seeds[0], figures | music_lab.simple_peers(log, truth)
