"""From a window of `features` to an encoder and shards, ready for the ranks."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features.declared import IDS, sides
from pipelines.features.dimensions import item_columns, open_dimensions
from pipelines.ingest.events import known_on
from pipelines.stage import Job, listed, span
from pipelines.stats.positions import capped
from pipelines.tables import on_days
from pipelines.train.export import export
from pipelines.train.rank import Training
from pipelines.train.split import TRAINING, VALIDATION, with_split
from pipelines.train.store import save_part
from pipelines.train.vocabulary import fit_encoder

READ = ("features", "item_stats", "position_stats")


def prepare(job: Job, day: date, folder: str) -> Training:
    """Fit the encoder, and export the window's ranked rows, both into `folder`."""
    settings = job.config.train
    versions = {table: job.warehouse.version(table) for table in READ}
    rows, cells = training_rows(job, day, versions)
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    curve = sorted(places.select("position", "examination_ranked").collect())

    lookups = open_dimensions(job.warehouse.spark, job.config, job.index.columns)
    fields = sides(job.config, item_columns(lookups))
    fields = {f: side for f, side in fields.items() if settings.side_features or f.name in IDS}
    encoder = fit_encoder(rows, int(cells.rows.sum()), fields, [p for p, _ in curve], settings)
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
        float(cells.weight.sum()) / int(cells.rows.sum()),
        versions,
    )


def training_rows(job: Job, day: date, versions: dict[str, int]) -> tuple[DataFrame, pd.DataFrame]:
    """The rows, labelled as they were when `day` began, and their totals by day and position."""
    config = job.config
    window = span(day, -config.train.window_days, -1)
    rows = job.read("features", "features", versions["features"]).where(on_days(window))
    stats = job.read("item_stats", "stats", versions["item_stats"]).where(on_days([day]))
    rows = with_propensity(rows.where(~F.col("uniform")), stats, config.stats.min_propensity)
    rows = rows.withColumn("label", F.when(known_on() < day, F.col("label")).otherwise(0))
    places = rows.groupBy("event_date", capped(config.stats).alias("place"))
    inverse = (1 / F.col("propensity")).cast("decimal(28,9)")
    totals = places.agg(
        F.count("*").alias("rows"), F.sum("label").alias("clicks"), F.sum(inverse).alias("weight")
    )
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


def with_propensity(rows: DataFrame, item_stats: DataFrame, least: float) -> DataFrame:
    """The logged propensity where there is one, and else the item's, clipped from below."""
    estimated = item_stats.select("item_id", F.col("propensity").alias("_estimated"))
    known = F.coalesce("propensity", "_estimated")
    joined = rows.join(estimated, "item_id", "left")
    return joined.withColumn("propensity", F.greatest(known, F.lit(least))).drop("_estimated")
