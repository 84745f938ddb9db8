"""From a window of `features` to an encoder and shards, ready for the ranks."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features.declared import IDS
from pipelines.features.dimensions import open_dimensions
from pipelines.ingest.events import label_as_of
from pipelines.names import EVENT_COLUMNS
from pipelines.stage import Job, listed
from pipelines.stats.conformity import conformity
from pipelines.stats.positions import capped
from pipelines.tables import on_days
from pipelines.train.context import as_served, as_trained
from pipelines.train.export import encoded, export
from pipelines.train.field_reader import placed
from pipelines.train.rank import Training
from pipelines.train.sides import field_sides
from pipelines.train.split import TRAINING, VALIDATION, day_to_validate, is_used, with_split
from pipelines.train.store import load_encoder, save_part
from pipelines.train.vocabulary import fit_encoder
from pipelines.train.warm_start import grown

READ = ("features", "item_stats", "position_stats")
TRAINED_ON = [name for name in EVENT_COLUMNS if not name.endswith("_time")]
NO_UNIFORM = "; check log.uniform, and for a log with no time set log.uniform_test_share below 1"


def prepare(job: Job, day: date, previous: str | None = None) -> Training:
    """Fit the encoder, and export the window's rows, both into the job's scratch folder. `previous`
    is the folder of a model to start from."""
    config, settings, folder = job.config, job.config.train, job.scratch
    versions = {table: job.warehouse.version(table) for table in READ}
    rows, cells = training_rows(job, day, versions["features"])
    by_day = cells.groupby("event_date")[["rows", "clicks"]].sum()
    last = day_to_validate(by_day, settings)
    items = job.read("item_stats", "stats", versions["item_stats"])
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    curve = {row.position: row.examination_ranked for row in places.orderBy("position").collect()}

    lookups = open_dimensions(job.warehouse.spark, config, job.index.columns)
    fields = field_sides(
        job.warehouse.read("events").where(on_days(list(by_day.index))), config, lookups
    )
    fields = {f: side for f, side in fields.items() if settings.side_features or f.name in IDS}
    encoder = fit_encoder(rows, int(cells.rows.sum()), fields, list(curve), settings)
    if previous:
        encoder = grown(encoder, load_encoder(previous), settings.max_vocabulary)
    save_part(folder, "encoder", *encoder.dumps())
    by_split = with_split(rows, last, settings).groupBy("_split")
    totals = by_split.agg(F.count("*"), F.sum("label")).collect()
    counts = {split: count for split, count, _ in totals}
    with_clicks = {split for split, _, clicks in totals if clicks}
    if settings.uniform_validation_share and VALIDATION not in with_clicks:
        raise DibError(f"train.uniform_validation_share leaves no click to validate on{NO_UNIFORM}")
    splits = with_split(encoded(rows, TRAINED_ON, folder), last, settings)
    most = job.ledger.rows_out("stats", job.inputs["stats"])
    splits = as_trained(splits, items, list(by_day.index), day, config.stats, most)
    exports = export(splits, counts, folder, settings.workers)

    herding = 0.0
    if settings.conformity is None and len(by_day) > 2:
        ranked, days = as_served(rows.where("NOT uniform"), items), (day - by_day.index.min()).days
        herding = conformity(ranked, items.where(on_days([day])), days, curve, config.stats)
    codes = encoder.position_codes(pa.array(cells.place, pa.int64()))
    return Training(
        settings,
        # A handful of rows may leave one side empty, or nothing to validate by.
        exports.get(TRAINING) or exports[VALIDATION],
        exports[VALIDATION if VALIDATION in with_clicks else TRAINING],
        folder,
        int(cells.clicks.sum()),
        np.bincount(codes, cells.rows, len(curve) + 1).astype(int).tolist(),
        [1.0, *curve.values()],
        herding,
        last,
        versions,
        previous,
    )


def training_rows(job: Job, day: date, version: int) -> tuple[DataFrame, pd.DataFrame]:
    """The rows, labelled as they were when `day` began, and their totals by day and position."""
    config = job.config
    window = job.window(day)
    days = on_days(job.inputs["features"].keys() & window)
    rows = placed(job.warehouse.read("features", version), days).where(is_used(config.train))
    rows = rows.withColumn("label", label_as_of(day))
    totals = rows.groupBy("event_date", capped(config.stats).alias("place")).agg(
        F.count("*").alias("rows"),
        F.sum("label").alias("clicks"),
        F.count_if("uniform").alias("uniform"),
    )
    cells = totals.toArrow().to_pandas()
    check_labels(cells, window, config)
    if config.train.uniform_training_share and not cells.uniform.any():
        raise DibError(f"train.uniform_training_share leaves no row to train on{NO_UNIFORM}")
    if config.log.clicks:
        is_covered = cells.groupby("event_date").clicks.transform("sum") > 0
        if uncovered := set(cells.event_date[~is_covered]):
            say(f"  Not training on {len(uncovered)} days that the click log has no click for")
            return rows.where(f"NOT {on_days(uncovered)}"), cells[is_covered]
    return rows, cells


def check_labels(cells: pd.DataFrame, window: Sequence[date], config: Config) -> None:
    if not cells.clicks.any():
        count = cells.rows.sum()
        found = f"all {count:,} rows have label 0" if count else "all are uniform"
        fix = "log.clicks.key" if config.log.clicks else "log.label" if count else "log.uniform"
        where = f"{config.log.path} on {listed(window)}"
        raise DibError(f"nothing to learn from {where}: {found}; check {fix}")
