"""The training stage."""

import json
import uuid
from dataclasses import asdict
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines import storage
from pipelines.console import say
from pipelines.errors import DibError, describe
from pipelines.features.declared import declared_fields
from pipelines.ingest.events import known_on
from pipelines.ledger import Outcome
from pipelines.stage import Job, listed, span
from pipelines.stats.positions import capped
from pipelines.tables import Warehouse, on_days, sql_text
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


def has_files(warehouse: Warehouse, day: date, fingerprint: str) -> bool:
    return storage.exists(warehouse.path("model_files", model_id(day, fingerprint), "model.json"))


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
    rows, cells = training_rows(job, day, versions["features"])
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    curve = sorted(places.select("position", "examination_ranked").collect())

    fields, positions = declared_fields(job.config), [position for position, _ in curve]
    encoder = fit_encoder(rows, int(cells.rows.sum()), fields, positions, settings)
    save_part(folder, "encoder", *encoder.dumps())
    by_day = cells.groupby("event_date").rows.sum().to_dict()
    splits = with_split(rows, by_day, settings.validation_share)
    counts: dict[str, int] = dict(splits.groupBy("_split").count().collect())
    exports = export(splits, counts, encoder, folder, settings.workers)

    codes = encoder.position_codes(pa.array(cells.place, pa.int64()))
    return Training(
        settings,
        # A handful of rows may leave one side empty.
        exports.get(TRAINING) or exports[VALIDATION],
        exports.get(VALIDATION) or exports[TRAINING],
        folder,
        int(cells.clicks.sum()),
        np.bincount(codes, cells.rows, len(curve) + 1).astype(int).tolist(),
        [1.0, *(examination for _, examination in curve)],
    )


def training_rows(job: Job, day: date, version: int) -> tuple[DataFrame, pd.DataFrame]:
    """The rows, labelled as they were when `day` began, and their totals by day and position."""
    config = job.config
    window = span(day, -config.train.window_days, -1)
    rows = job.read("features", "features", version).where(on_days(window)).where(~F.col("uniform"))
    rows = rows.withColumn("label", F.when(known_on() < day, F.col("label")).otherwise(0))
    places = rows.groupBy("event_date", capped(config.stats).alias("place"))
    totals = places.agg(F.count("*").alias("rows"), F.sum("label").alias("clicks"))
    cells = totals.toArrow().to_pandas()

    count, clicks = cells.rows.sum(), cells.clicks.sum()
    if clicks in (0, count):
        found = f"all {count:,} rows have label {int(clicks > 0)}" if count else "all are uniform"
        fix = "log.clicks.key" if config.log.clicks else "log.label" if count else "log.uniform"
        raise DibError(f"nothing to learn from {listed(window)}: {found}; check {fix}")
    if config.log.clicks:
        is_covered = cells.groupby("event_date").clicks.transform("sum") > 0
        if uncovered := set(cells.event_date[~is_covered]):
            say(f"  Not training on {len(uncovered)} days that the click log has no click for")
            return rows.where(f"NOT {on_days(uncovered)}"), cells[is_covered]
    return rows, cells
