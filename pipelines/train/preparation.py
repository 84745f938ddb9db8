"""From a window of `features` to an encoder and shards, ready for the ranks."""

from dataclasses import replace
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.errors import DibError
from pipelines.features.declared import IDS, counters
from pipelines.features.dimensions import open_dimensions
from pipelines.ingest.slates import has_click_above, with_slates
from pipelines.names import event_columns
from pipelines.stage import Job
from pipelines.stats.conformity import conformity
from pipelines.stats.curves import pooled, with_curve
from pipelines.tables import on_days
from pipelines.train import exposure
from pipelines.train.context import as_served, as_trained, propensity_floor
from pipelines.train.export import encoded, export
from pipelines.train.rank import Training
from pipelines.train.sides import SAMPLE_ROWS, field_sides
from pipelines.train.split import TRAINING, VALIDATION, day_to_validate, with_split
from pipelines.train.store import load_encoder, save_part
from pipelines.train.vocabulary import fit_encoder
from pipelines.train.warm_start import grown
from pipelines.train.window import NO_UNIFORM, window_rows

READ = ("features", "item_stats", "position_stats")


def prepare(job: Job, day: date, previous: str | None = None) -> Training:
    """Fit the encoder, and export the window's rows, both into the job's scratch folder. `previous`
    is the folder of a model to start from."""
    config, settings, folder = job.config, job.config.train, job.scratch
    versions = {table: job.warehouse.version(table) for table in READ}
    window, by_day = window_rows(job, day, versions["features"])
    rows, count = window.where("_is_used"), int(by_day.rows.sum())
    last = day_to_validate(by_day[by_day.is_settled], settings)
    items = job.read("item_stats", "stats", versions["item_stats"])
    places = job.read("position_stats", "stats", versions["position_stats"]).where(on_days([day]))
    curve = {r.position: r.examination_ranked for r in pooled(places).orderBy("position").collect()}

    lookups = open_dimensions(job.warehouse.spark, config, job.index.columns)
    latest = by_day.rows[::-1]
    enough = latest[latest.cumsum() - latest < SAMPLE_ROWS]
    events = job.warehouse.read("events").where(on_days(list(enough.index)))
    fields = field_sides(events, int(enough.sum()), config, lookups)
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
    floor = propensity_floor(rows, config.stats) if config.log.propensity else None
    splits = as_trained(splits, items, list(by_day.index), day, config.stats, most, floor)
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
