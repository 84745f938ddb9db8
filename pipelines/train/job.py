"""The training stage."""

import json
import uuid
from collections import Counter
from dataclasses import asdict
from datetime import date

import pyarrow as pa
from pyspark.sql import functions as F

from pipelines import storage
from pipelines.errors import DibError, describe
from pipelines.features.declared import declared_fields
from pipelines.ledger import Outcome
from pipelines.stage import Job, listed, span
from pipelines.tables import on_days, sql_text
from pipelines.train.export import export
from pipelines.train.launcher import run_ranks
from pipelines.train.rank import Training
from pipelines.train.split import TRAINING, VALIDATION, with_split
from pipelines.train.store import FORMAT, publish, save_part
from pipelines.train.vocabulary import fit_encoder

MODELS = pa.schema(
    {
        "event_date": pa.date32(),
        "model_id": pa.string(),
        "format": pa.int32(),
        "path": pa.string(),
        "backbone": pa.string(),
        "method": pa.string(),
        "config": pa.string(),
        "table_versions": pa.string(),
        "training_rows": pa.int64(),
        "validation_rows": pa.int64(),
        "validation_logloss": pa.float64(),
        "validation_auc": pa.float64(),
        "history": pa.string(),
    }
)
# Reader options and Spark settings can hold credentials.
UNRECORDED = {
    "spark": True,
    "log": {"options": True, "clicks": {"options"}},
    "dimensions": {"__all__": {"options"}},
}


def model_id(day: date, fingerprint: str) -> str:
    """The same data and settings give the same id."""
    return f"{day:%Y%m%d}-{fingerprint}"


def build(job: Job) -> dict[date, Outcome]:
    outcomes = {}
    for day in job.days:
        scratch = job.warehouse.path("_exports", uuid.uuid4().hex)
        try:
            outcomes[day] = train(job, day, scratch)
        finally:
            storage.remove(scratch)
    return outcomes


def train(job: Job, day: date, scratch: str) -> Outcome:
    warehouse, settings = job.warehouse, job.config.train
    name = model_id(day, job.days[day])
    folder = warehouse.path("model_files", name)
    versions = {table: warehouse.version(table) for table in ("features", "position_stats")}
    job.report("encoding", 0)
    training = prepare(job, day, versions, scratch)
    rows = sum(training.training.chunks.values())

    def show(news: dict) -> None:
        best = f", best validation log loss {news['logloss']:.4f}" if news["logloss"] else ""
        doing = f"epoch {news['epoch']}" if news["epoch"] else "one pass over the validation rows"
        job.report(doing + best, news["share"])

    try:
        history = run_ranks(warehouse.spark, settings.workers, training, show)[0]
    except Exception as error:
        if "DivergedError" not in str(error):
            raise
        raise DibError(f"training failed: {describe(error)}; lower the learning rates") from None

    publish(scratch, folder)
    best = min(history, key=lambda epoch: epoch["validation_logloss"])
    row = {
        **asdict(settings),
        **best,
        "event_date": day,
        "model_id": name,
        "format": FORMAT,
        "path": folder,
        "config": job.config.model_dump_json(exclude=UNRECORDED),  # type: ignore[arg-type]
        "table_versions": json.dumps(versions),
        "training_rows": rows,
        "validation_rows": sum(training.validation.chunks.values()),
        "history": json.dumps(history, ensure_ascii=False),
    }
    where = f"{on_days([day])} AND model_id = {sql_text(name)}"
    warehouse.replace("models", warehouse.frame([row], MODELS), where)
    return Outcome(sum(training.shown), 1)


def prepare(job: Job, day: date, versions: dict[str, int], folder: str) -> Training:
    """Fit the encoder, and export the window's ranked rows, both into `folder`."""
    settings = job.config.train
    window = span(day, -settings.window_days, -1)
    rows = job.read("features", "features", versions["features"])
    rows = rows.where(on_days(window)).where(~F.col("uniform"))
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    examination: dict[int, float] = dict(
        sorted(places.select("position", "examination_ranked").collect())
    )

    place = F.when(
        F.col("position").isNotNull(), F.least("position", F.lit(job.config.stats.max_position))
    )
    cells = (
        rows.groupBy("event_date", place.alias("place")).agg(F.count("*"), F.sum("label")).collect()
    )
    count, clicks = sum(cell[2] for cell in cells), sum(cell[3] for cell in cells)
    if clicks in (0, count):
        found = (
            f"all {count:,} rows have label {int(clicks > 0)}" if count else "all rows are uniform"
        )
        fix = "log.clicks.key" if job.config.log.clicks else "log.label" if count else "log.uniform"
        raise DibError(f"nothing to learn from {listed(window)}: {found}; check {fix}")

    encoder = fit_encoder(rows, count, declared_fields(job.config), list(examination), settings)
    save_part(folder, "encoder", *encoder.dumps())
    splits = with_split(rows, sorted({cell[0] for cell in cells}), settings.validation_share)
    counts: dict[str, int] = dict(splits.groupBy("_split").count().collect())
    exports = export(splits, counts, encoder, folder, settings.workers)

    shown: Counter[int] = Counter()
    codes = encoder.position_codes(pa.array([cell.place for cell in cells], pa.int64()))
    for code, cell in zip(codes.tolist(), cells, strict=True):
        shown[code] += cell[2]
    return Training(
        settings,
        # A handful of rows may leave one side empty.
        exports.get(TRAINING) or exports[VALIDATION],
        exports.get(VALIDATION) or exports[TRAINING],
        folder,
        clicks,
        [shown[code] for code in range(len(examination) + 1)],
        [1.0, *examination.values()],
    )
