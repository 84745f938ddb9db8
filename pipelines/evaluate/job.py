"""The evaluation stage."""

from datetime import date

import pyarrow as pa

from pipelines.evaluate.metrics import compute
from pipelines.ledger import Outcome
from pipelines.stage import Job
from pipelines.tables import Warehouse, of_model, on_days

METRICS = pa.schema(
    {
        "event_date": pa.date32(),
        "model_id": pa.string(),
        "slice": pa.string(),
        "metric": pa.string(),
        "value": pa.float64(),
    }
)


def build(job: Job) -> dict[date, Outcome]:
    outcomes = {}
    for day in job.days:
        metrics = compute(job.read("predictions", "score").where(on_days([day])))
        model = serving_model(job.warehouse, day)
        rows = [
            {"event_date": day, "model_id": model, "slice": name, "metric": metric, "value": value}
            for (name, metric), value in sorted(metrics.items())
        ]
        job.warehouse.replace("metrics", job.warehouse.frame(rows, METRICS), of_model(day, model))
        outcomes[day] = Outcome(job.ledger.rows_out("score", [day]), len(rows))
    return outcomes


def serving_model(warehouse: Warehouse, day: date) -> str:
    """The model whose scores `predictions` holds for the day."""
    found = warehouse.read("predictions").where(on_days([day])).select("model_id").take(1)
    return found[0].model_id if found else ""


def read_metrics(warehouse: Warehouse, day: date) -> dict[tuple[str, str], float]:
    rows = warehouse.read("metrics").where(of_model(day, serving_model(warehouse, day))).collect()
    return {(row.slice, row.metric): row.value for row in rows}
