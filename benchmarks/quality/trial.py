"""One log through the pipeline, with the default, with plain training and with each peer."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import pandas as pd

from benchmarks.quality import peers
from pipelines.config import Config
from pipelines.stages.train.store import load_encoder
from pipelines.tools.experiments.workbench import workbench

OURS = {"default": "dib", "plain": "plain"}


class Trial(NamedTuple):
    config: Config
    day: date  # which is scored
    judge: Callable[[pd.DataFrame], float]  # given that day's `event_id`, `item_id` and `score`


def run(trial: Trial, peer_trials: int) -> dict[str, float]:
    """Each contender's figure. The peers read the fields of `features` that the default reads."""
    config, day = trial.config, trial.day
    with workbench(config, day) as bench:
        scored = {}
        for name, method in OURS.items():
            model = bench.trained(replace(config.train, method=method))
            scored[name] = bench.predictions([model.folder]).toArrow().to_pandas()
        fields = load_encoder(bench.training(config.train).folder).fields
        rows = bench.inputs.table("features")
        table = peers.as_table(rows.toArrow().to_pandas(), fields, day)
    for name, scores in peers.scores(table, peer_trials):
        scored[name] = table.test.assign(score=scores)
    return {name: trial.judge(rows.reset_index(drop=True)) for name, rows in scored.items()}
