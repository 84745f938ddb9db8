"""`dib compare`: methods side by side, each with the same rows, seeds and tuning budget."""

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


def needs_lists(
    config: Config, contenders: Mapping[str, Contender], metrics: Sequence[str]
) -> bool:
    """Return whether the `metrics` or a contender's choice of policy need top-K lists.

    Unknown metrics, and lists that the config cannot make, are refused here, before any training.
    """
    k = config.recommend.k
    list_metrics = {PREFIX + name for c in list_cutoffs(k) for name in names_at(c)} | set(SPREAD)
    all_metrics = {*BY_ROW, *(name for c in CUTOFFS for name in names_at(c)), *list_metrics}
    for metric in sorted(set(metrics) - all_metrics):
        raise DibError(f"--metrics: unknown metric {metric!r}; {suggest(metric, all_metrics)}")
    needed = bool(list_metrics.intersection(metrics)) or any(
        c.policies[1:] for c in contenders.values()
    )
    if needed and not applies(config):
        raise DibError("top-K lists need log.user, and recommend.k above 0")
    return needed


def compare(
    bench: Workbench, contenders: Mapping[str, Contender], seeds: int, trials: int, lists: bool
) -> list[dict]:
    """Tune, train and evaluate each contender, and return its rows of `comparisons`.

    They replace that table's rows for the day and the contenders' backbone. The first contender is
    the baseline. With `lists`, top-K lists are evaluated too.
    """
    warehouse, baseline = bench.results, next(iter(contenders))
    backbone = contenders[baseline].settings.backbone
    validation_day = bench.training(bench.config.train).validation_day
    if not validation_day and any(contender.policies[1:] for contender in contenders.values()):
        raise DibError("-a, -xquad and -pc are tuned on a validation day, and this log has none")

    settings, policies, models = {}, {}, defaultdict[str, list[Trained]](list)
    for name, contender in contenders.items():
        tuned = tune(bench, contender.settings, trials) if trials else contender.settings
        settings[name] = final_settings = replace(tuned, **contender.ablation)
        with activity(f"Training {name} on {backbone}") as report:
            policies[name] = best_policy(bench, final_settings, contender.policies)
            for number in range(seeds):
                report(f"seed {number + 1} of {seeds}", number / seeds)
                models[name].append(
                    bench.trained(replace(final_settings, seed=final_settings.seed + number))
                )
    with activity(f"Testing on {bench.day}"):
        results = evaluate_models(bench, models, policies if lists else {})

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
    """Return the ranking policy whose lists have the best nDCG on the validation day.

    The lists come from a model that has not trained on that day.
    """
    if len(policies) == 1:
        return policies[0]
    day = bench.training(settings).validation_day
    assert day
    folder = bench.trained(replace(settings, refit=False)).folder
    policies_by_name = {str(number): policy for number, policy in enumerate(policies)}
    metrics = bench.judge_lists({folder: policies_by_name}, day)
    key = "all", f"{PREFIX}ndcg@{bench.config.recommend.k}"
    return policies_by_name[max(policies_by_name, key=lambda name: metrics[name].get(key, 0))]


def evaluate_models(
    bench: Workbench, models: Mapping[str, list[Trained]], policies: Mapping[str, Policy]
) -> dict[str, list[Metrics]]:
    """Return each contender's metrics on the workbench's day, as a list with one entry a seed.

    The models are scored together, in as few passes over the day as memory allows. Contenders that
    have an entry in `policies` also get the metrics of their top-K lists.
    """
    by_row = bench.judge_rows({model.folder for seeds in models.values() for model in seeds})
    policies_by_folder: dict[str, dict[str, Policy]] = defaultdict(dict)
    for name, policy in policies.items():
        for seed, model in enumerate(models[name]):
            policies_by_folder[model.folder][f"{name} {seed}"] = policy
    by_list = bench.judge_lists(policies_by_folder, bench.day) if policies_by_folder else {}
    return {
        name: [
            by_row[model.folder] | by_list.get(f"{name} {seed}", {}) | {VALIDATION: model.logloss}
            for seed, model in enumerate(seeds)
        ]
        for name, seeds in models.items()
    }
