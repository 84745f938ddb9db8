"""From a window of `features` to an encoder and shards, ready for the ranks."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.console import say
from pipelines.errors import DibError
from pipelines.features.declared import IDS, counters
from pipelines.features.dimensions import open_dimensions
from pipelines.ingest.events import label_as_of
from pipelines.ingest.floods import with_flood_marked
from pipelines.ingest.slates import has_click_above, with_slates
from pipelines.names import event_columns
from pipelines.stage import Job, listed
from pipelines.stats.conformity import conformity
from pipelines.stats.curves import pooled, with_curve
from pipelines.tables import on_days
from pipelines.train import exposure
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
NO_UNIFORM = "; check log.uniform, and for a log with no time set log.uniform_test_share below 1"


def prepare(job: Job, day: date, previous: str | None = None) -> Training:
    """Fit the encoder, and export the window's rows, both into the job's scratch folder. `previous`
    is the folder of a model to start from."""
    config, settings, folder = job.config, job.config.train, job.scratch
    versions = {table: job.warehouse.version(table) for table in READ}
    window, by_day = window_rows(job, day, versions["features"])
    rows, count = window.where("_is_used"), int(by_day.rows.sum())
    last = day_to_validate(by_day, settings)
    items = job.read("item_stats", "stats", versions["item_stats"])
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    curve = {r.position: r.examination_ranked for r in pooled(places).orderBy("position").collect()}

    lookups = open_dimensions(job.warehouse.spark, config, job.index.columns)
    fields = field_sides(
        job.warehouse.read("events").where(on_days(list(by_day.index))), config, lookups
    )
    fields = {f: side for f, side in fields.items() if settings.side_features or f.name in IDS}
    encoder = replace(
        fit_encoder(rows, count, fields, list(curve), settings),
        contexts=exposure.common_contexts(rows),
        ranker_scores=exposure.score_quantiles(rows, count),
        counters=list(counters(config)),
    )
    if previous:
        encoder = grown(encoder, load_encoder(previous), settings.max_vocabulary)
    save_part(folder, "encoder", *encoder.dumps())

    def split(every_row: DataFrame) -> DataFrame:
        """A click above a row counts even if its own row is not used."""
        marked = every_row.withColumn("_after_click", F.lit(0))
        if curve:
            marked = with_slates(every_row).withColumn(
                "_after_click", has_click_above().cast("int")
            )
        return with_split(marked.where("_is_used"), last, settings)

    cells = exposure.cell_totals(split(window), config.stats, "_split", "_is_kept")
    by_split = cells[cells["_is_kept"]].groupby("_split")[["rows", "clicks"]].sum()
    can_validate = bool(by_split.clicks.get(VALIDATION))
    if settings.uniform_validation_share and not can_validate:
        raise DibError(f"train.uniform_validation_share leaves no click to validate on{NO_UNIFORM}")
    splits = split(encoded(window, [*event_columns(window), "_is_used"], folder)).where("_is_kept")
    most = job.ledger.rows_out("stats", job.inputs["stats"])
    splits = as_trained(splits, items, list(by_day.index), day, config.stats, most)
    exports = export(splits, by_split.rows.to_dict(), folder, settings.workers)

    power = 0.0
    if settings.conformity is None and len(by_day) > 2:
        ranked, days = as_served(rows.where("NOT uniform"), items), (day - by_day.index.min()).days
        on_each_day = places.withColumn("event_date", F.explode(F.lit(list(by_day.index))))
        seen = with_curve(ranked, on_each_day, {"_seen": "examination_ranked"}, config.stats)
        power = conformity(seen, items.where(on_days([day])), days, config.stats)
    return Training(
        settings=settings,
        # A handful of rows may leave one side empty, or nothing to validate by.
        training=exports.get(TRAINING) or exports[VALIDATION],
        validation=exports[VALIDATION if can_validate else TRAINING],
        folder=folder,
        totals=exposure.log_totals(cells, encoder, list(curve.values())),
        conformity=power,
        validation_day=last,
        table_versions=versions,
        previous=previous,
    )


def window_rows(job: Job, day: date, version: int) -> tuple[DataFrame, pd.DataFrame]:
    """The rows, labelled as they were when `day` began, and the totals by day of those for which
    `_is_used` holds."""
    config = job.config
    window = job.window(day)
    days = on_days(job.inputs["features"].keys() & window)
    rows = placed(job.warehouse.read("features", version), days)
    rows = with_flood_marked(rows, rows).withColumns(
        {"label": label_as_of(day), "_is_used": is_used(config.train) & ~F.col("_is_flood")}
    )
    totals = (
        rows.where("_is_used")
        .groupBy("event_date")
        .agg(
            F.count("*").alias("rows"),
            F.sum("label").alias("clicks"),
            F.count_if("uniform").alias("uniform"),
        )
    )
    by_day = totals.toArrow().to_pandas().set_index("event_date").sort_index()
    check_labels(by_day, window, config)
    if not by_day.uniform.any():
        if config.train.uniform_training_share:
            raise DibError(f"train.uniform_training_share leaves no row to train on{NO_UNIFORM}")
        if config.train.method == "cause":
            raise DibError(f"method cause learns from uniform rows, and there are none{NO_UNIFORM}")
    if config.log.clicks and (uncovered := set(by_day.index[by_day.clicks == 0])):
        say(f"  Not training on {len(uncovered)} days that the click log has no click for")
        return rows.where(f"NOT {on_days(uncovered)}"), by_day[by_day.clicks > 0]
    return rows, by_day


def check_labels(by_day: pd.DataFrame, window: Sequence[date], config: Config) -> None:
    if not by_day.clicks.any():
        count = by_day.rows.sum()
        found = f"all {count:,} rows have label 0" if count else "all are uniform"
        fix = "log.clicks.key" if config.log.clicks else "log.label" if count else "log.uniform"
        where = f"{config.log.path} on {listed(window)}"
        raise DibError(f"nothing to learn from {where}: {found}; check {fix}")
