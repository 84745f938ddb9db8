"""Methods side by side: the same rows, seeds and tuning budget for each."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace

import pyarrow as pa

from dib_model.settings import Policy
from pipelines.config import Config
from pipelines.io.frames import on_days, small_frame, sql_text
from pipelines.runtime.console import activity
from pipelines.runtime.errors import DibError, suggest
from pipelines.stages.evaluate.catalogue import PREFIX, SPREAD, list_cutoffs
from pipelines.stages.evaluate.metrics import BY_ROW
from pipelines.stages.evaluate.ranking import CUTOFFS, names_at
from pipelines.stages.evaluate.slices import Metrics
from pipelines.stages.recommend.stage import applies
from pipelines.stages.train.settings import Train
from pipelines.tools.experiments.contenders import Contender
from pipelines.tools.experiments.summary import VALIDATION, summarise
from pipelines.tools.experiments.tune import tune
from pipelines.tools.experiments.workbench import Trained, Workbench

COMPARISONS = pa.schema(
    {"event_date": pa.date32(), "seeds": pa.int32(), "trials": pa.int32()}
    | dict.fromkeys(["backbone", "method", "baseline", "settings", "policy"], pa.string())
    | dict.fromkeys(["slice", "metric"], pa.string())
    | dict.fromkeys(["mean", "margin", "difference", "difference_margin"], pa.float64())
)


def needs_lists(config: Config, contenders: Mapping[str, Contender], shown: Sequence[str]) -> bool:
    """Whether top-K lists must be made. Refuses unknown metrics before any training."""
    k = config.recommend.k
    of_lists = {PREFIX + name for c in list_cutoffs(k) for name in names_at(c)} | set(SPREAD)
    known = {*BY_ROW, *(name for c in CUTOFFS for name in names_at(c)), *of_lists}
    for metric in sorted(set(shown) - known):
        raise DibError(f"--metrics: unknown metric {metric!r}; {suggest(metric, known)}")
    needed = bool(of_lists.intersection(shown)) or any(c.policies[1:] for c in contenders.values())
    if needed and not applies(config):
        raise DibError("top-K lists need log.user, and recommend.k above 0")
    return needed


def compare(
    bench: Workbench, contenders: Mapping[str, Contender], seeds: int, trials: int, lists: bool
) -> list[dict]:
    """Replaces the day's rows of `comparisons` for the contenders' backbone, and returns them.

    The first contender is the baseline. With `lists`, top-K lists are judged too.
    """
    warehouse, baseline = bench.results, next(iter(contenders))
    backbone = contenders[baseline].settings.backbone
    has_day = bench.training(bench.config.train).validation_day
    if not has_day and any(contender.policies[1:] for contender in contenders.values()):
        raise DibError("-a, -xquad and -pc are tuned on a validation day, and this log has none")

    settings, policies, models = {}, {}, defaultdict[str, list[Trained]](list)
    for name, contender in contenders.items():
        tuned = tune(bench, contender.settings, trials) if trials else contender.settings
        settings[name] = own = replace(tuned, **contender.ablation)
        with activity(f"Training {name} on {backbone}") as report:
            policies[name] = best_policy(bench, own, contender.policies)
            for number in range(seeds):
                report(f"seed {number + 1} of {seeds}", number / seeds)
                models[name].append(bench.trained(replace(own, seed=own.seed + number)))
    with activity(f"Testing on {bench.day}"):
        results = tested(bench, models, policies if lists else {})

    rows = []
    for name in contenders:
        shared = {"event_date": bench.day, "seeds": seeds, "trials": trials, "backbone": backbone}
        policy = {field.name: getattr(policies[name], field.name) for field in fields(Policy)}
        shared |= {"method": name, "baseline": baseline, "policy": json.dumps(policy)}
        shared |= {"settings": json.dumps(asdict(settings[name]))}
        rows += [shared | row for row in summarise(results[name], results[baseline])]
    where = f"{on_days([bench.day])} AND backbone = {sql_text(backbone)}"
    warehouse.replace("comparisons", small_frame(warehouse.spark, rows, COMPARISONS), where)
    return rows


def best_policy(bench: Workbench, settings: Train, policies: list[Policy]) -> Policy:
    """By the nDCG on the validation day of a model that has not trained on it."""
    if len(policies) == 1:
        return policies[0]
    day = bench.training(settings).validation_day
    assert day
    folder = bench.trained(replace(settings, refit=False)).folder
    named = {str(number): policy for number, policy in enumerate(policies)}
    judged = bench.judge_lists({folder: named}, day)
    key = "all", f"{PREFIX}ndcg@{bench.config.recommend.k}"
    return named[max(named, key=lambda name: judged[name].get(key, 0))]


def tested(
    bench: Workbench, models: Mapping[str, list[Trained]], policies: Mapping[str, Policy]
) -> dict[str, list[Metrics]]:
    """Each contender's metrics by seed. All models are scored in one pass over the day."""
    by_row = bench.judge_rows({model.folder for seeds in models.values() for model in seeds})
    wanted: dict[str, dict[str, Policy]] = defaultdict(dict)
    for name, policy in policies.items():
        for seed, model in enumerate(models[name]):
            wanted[model.folder][f"{name} {seed}"] = policy
    by_list = bench.judge_lists(wanted, bench.day) if wanted else {}
    return {
        name: [
            by_row[model.folder] | by_list.get(f"{name} {seed}", {}) | {VALIDATION: model.logloss}
            for seed, model in enumerate(seeds)
        ]
        for name, seeds in models.items()
    }
