"""The metrics that a run prints."""

from rich.table import Table

from pipelines.stages.evaluate.bootstrap import Estimates

AT_CUTOFFS = ("ndcg@5", "catalogue_recall@20")
POLICIES = {"reordered": "Each slate in the model's order", "lists": "The model's lists"}


def headlines(metrics: Estimates) -> list[Table]:
    """Return a table of the main metrics, and one of the lifts if there are any."""
    shown = {
        (name, metric): value
        for (name, metric), value in metrics.items()
        if name in ("all", "uniform")
        and ("@" not in metric or metric in AT_CUTOFFS or metric.startswith("recall_over"))
    }
    slices = sorted({name for name, _ in shown})
    table = Table("metric", *slices)
    for metric in sorted({metric for _, metric in shown}):
        values = (shown.get((name, metric)) for name in slices)
        format_spec = ",.0f" if metric == "rows" else ".4f"
        table.add_row(metric, *(value.spelled(format_spec) if value else "" for value in values))
    lifts = Table("policy", "lift in click rate (95% interval)", "from")
    for name, policy in POLICIES.items():
        if lift := metrics.get((name, "lift")):
            lifts.add_row(policy, lift.spelled("+.1%"), "" if lift.value is None else lift.note)
    for (name, metric), lift in sorted(metrics.items()):
        if name == "lists" and metric.endswith("_lift") and lift.value is not None:
            outcome = metric.removesuffix("_lift")
            lifts.add_row(f"{POLICIES[name]}, in {outcome}", lift.spelled("+.1%"), lift.note)
    return [table, lifts] if lifts.rows else [table]
