"""Searches for the training settings with the lowest validation log loss.

Trials are kept in the table `trials`, so an interrupted search resumes.
"""

import json
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import optuna
import pyarrow as pa
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from dib_model.methods.base import method_named
from pipelines.config import Config
from pipelines.io.frames import small_frame, sql_text
from pipelines.runtime.console import activity
from pipelines.runtime.errors import DibError, DivergenceError
from pipelines.runtime.fingerprint import fingerprint
from pipelines.stages.train.settings import Train
from pipelines.tools.experiments.workbench import Workbench, workbench

TRIALS = pa.schema(
    {
        "event_date": pa.date32(),
        "study": pa.string(),
        "number": pa.int32(),
        "backbone": pa.string(),
        "method": pa.string(),
        "parameters": pa.string(),
        "validation_logloss": pa.float64(),  # null if training diverged
    }
)
SPACE: dict[str, BaseDistribution] = {
    "dim": CategoricalDistribution([8, 16, 32, 64]),
    "learning_rate": FloatDistribution(1e-4, 2e-2, log=True),
    "embedding_learning_rate": FloatDistribution(0.03, 1, log=True),
    "embedding_prior": FloatDistribution(0.5, 200, log=True),
    "dense_prior": FloatDistribution(0.1, 200, log=True),
}


def with_parameters(settings: Train, parameters: dict[str, Any]) -> Train:
    """Return `settings` with a trial's parameters, in which `alpha_share` is alpha / gamma."""
    changes = dict(parameters)
    if "alpha_share" in changes:
        changes["alpha"] = changes["gamma"] * changes.pop("alpha_share")
    return replace(settings, **changes)


def tune_into(config: Config, conf: Path, day: date, trials: int, out: Path) -> None:
    """Tune the config that was read from `conf`, and write the result to `out`."""
    if out.resolve() == conf.resolve():
        raise DibError("--out is the config itself, which would lose its comments; name a new file")
    if not out.parent.is_dir():
        raise DibError(f"--out: there is no folder {out.parent}")
    with workbench(config, day) as bench:
        write_config(config, tune(bench, config.train, trials), out)


def tune(bench: Workbench, settings: Train, trials: int) -> Train:
    """Return the settings of the best of `trials` trials, counting those of earlier runs.

    The first trial is `settings` unchanged. A method that learns nothing is not tuned.
    """
    warehouse = bench.results
    name = fingerprint(bench.inputs.days[bench.day], settings.recipe)
    method = method_named(settings.method)
    if not method.learns:
        return settings
    space = SPACE | {
        name: FloatDistribution(low, high, log=not name.endswith("_share"))
        for name, low, high in method.searched
    }
    done: dict[int, dict] = {}
    if warehouse.exists("trials"):
        earlier = warehouse.read("trials").where(f"study = {sql_text(name)} AND number < {trials}")
        done = {row.number: row.asDict() for row in earlier.orderBy("number").collect()}

    with activity(f"Tuning {settings.method} on {settings.backbone}") as report:
        for number in range(len(done), trials):
            report(f"trial {number + 1} of {trials}", number / trials)
            parameters = propose(list(done.values()), space, settings.seed) if number else {}
            try:
                logloss = bench.validate(with_parameters(settings, parameters))
            except DivergenceError:
                logloss = None
            values = (settings.backbone, settings.method, json.dumps(parameters), logloss)
            done[number] = dict(zip(TRIALS.names, (bench.day, name, number, *values), strict=True))
            warehouse.append("trials", small_frame(warehouse.spark, [done[number]], TRIALS))

    finished = [row for row in done.values() if row["validation_logloss"] is not None]
    if not finished:
        raise DibError(f"every trial of {settings.method} diverged")
    best = min(finished, key=lambda row: row["validation_logloss"])
    return with_parameters(settings, json.loads(best["parameters"]))


def propose(
    past_trials: list[dict], space: dict[str, BaseDistribution], seed: int
) -> dict[str, Any]:
    """Return the next parameters to try, as Optuna's TPE sampler chooses them.

    They depend only on the seed and the trials so far, so a resumed search tries what an
    uninterrupted one would have tried.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=5, seed=(seed * 10_007 + len(past_trials)) % 2**32
    )
    study = optuna.create_study(sampler=sampler)
    for row in past_trials[1:]:
        if (value := row["validation_logloss"]) is not None:
            tried = json.loads(row["parameters"])
            study.add_trial(optuna.create_trial(params=tried, distributions=space, value=value))
    return study.ask(space).params


def write_config(config: Config, settings: Train, path: Path) -> None:
    """Write the config as YAML, with `settings` as its `train` section.

    The paths in it are absolute, so the file works from any folder.
    """
    document = config.model_copy(update={"train": settings})
    text = yaml.safe_dump(
        document.model_dump(mode="json", exclude_defaults=True), sort_keys=False, allow_unicode=True
    )
    path.write_text(text, encoding="utf-8")
