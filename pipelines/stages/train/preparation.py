"""Turn the training window of `features` into an encoder and shards, ready for the ranks."""

from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import Inputs, Workspace
from pipelines.io.frames import on_days
from pipelines.io.names import event_columns
from pipelines.runtime.errors import DibError
from pipelines.stages.audit.left_out import recorded_left_out
from pipelines.stages.features.declared import IDS, counters
from pipelines.stages.features.dimensions import open_dimensions
from pipelines.stages.ingest.slates import has_click_above, with_slates
from pipelines.stages.stats.conformity import conformity
from pipelines.stages.stats.curves import pooled, with_curve
from pipelines.stages.train import exposure
from pipelines.stages.train.entities import SAMPLE_ROWS, field_entities
from pipelines.stages.train.rank import Training
from pipelines.stages.train.row_context import as_trained, propensity_floor, with_served_stats
from pipelines.stages.train.shards import encoded, write_shards
from pipelines.stages.train.split import TRAINING, VALIDATION, day_to_validate, with_split
from pipelines.stages.train.store import load_encoder, save_part
from pipelines.stages.train.vocabulary import fit_encoder
from pipelines.stages.train.warm_start import with_previous_values
from pipelines.stages.train.window import NO_UNIFORM, window_rows

READ = ("features", "item_stats", "position_stats")


def prepare(
    config: Config, inputs: Inputs, workspace: Workspace, previous: str | None = None
) -> Training:
    """Fit the encoder, write the window's rows as shards, and return the `Training` to run.

    The encoder and the shards go into the scratch folder. `previous` is the folder of a model to
    start from.
    """
    day, settings, folder = inputs.day, config.train, workspace.scratch
    versions = {table: inputs.versions(table) for table in READ}
    left_out = recorded_left_out(inputs.records["stats"], day, settings.window_days, config.stats)
    built = inputs.records["features"]
    window, by_day = window_rows(inputs.table("features"), day, built, left_out, config)
    rows, count = window.where("_is_used"), int(by_day.rows.sum())
    validation_day = day_to_validate(by_day[by_day.is_settled], settings)
    item_stats = inputs.table("item_stats")
    position_stats = inputs.table("position_stats").where(on_days([day]))
    curve = {
        r.position: r.examination_ranked
        for r in pooled(position_stats).orderBy("position").collect()
    }

    lookups = open_dimensions(workspace.spark, config, inputs.source.columns)
    rows_latest_first = by_day.rows[::-1]
    sampled_days = rows_latest_first[rows_latest_first.cumsum() - rows_latest_first < SAMPLE_ROWS]
    events = inputs.table("events").where(on_days(list(sampled_days.index)))
    fields = field_entities(events, int(sampled_days.sum()), config, lookups)
    fields = {f: entity for f, entity in fields.items() if settings.side_features or f.name in IDS}
    encoder = replace(
        fit_encoder(rows, count, fields, list(curve), settings),
        contexts=exposure.common_contexts(rows),
        ranker_scores=exposure.score_quantiles(rows, count),
        counters=list(counters(config)),
    )
    if previous:
        encoder = with_previous_values(encoder, load_encoder(previous), settings.max_vocabulary)
    save_part(folder, "encoder", *encoder.dumps())

    def split(every_row: DataFrame) -> DataFrame:
        """Return the rows that are used, with their split and `_after_click`.

        A click above a row counts even if the clicked row itself is not used.
        """
        marked = every_row.withColumn("_after_click", F.lit(0))
        if curve:
            marked = with_slates(every_row).withColumn(
                "_after_click", has_click_above().cast("int")
            )
        return with_split(marked.where("_is_used"), validation_day, settings)

    cells = exposure.cell_totals(split(window), config.stats, "_split", "_is_kept")
    by_split = cells[cells["_is_kept"]].groupby("_split")[["rows", "clicks"]].sum()
    can_validate = bool(by_split.clicks.get(VALIDATION))
    if settings.uniform_validation_share and not can_validate:
        raise DibError(f"train.uniform_validation_share leaves no click to validate on{NO_UNIFORM}")
    splits = split(encoded(window, [*event_columns(window), "_is_used"], folder)).where("_is_kept")
    max_stats_rows = total_rows(inputs.records["stats"])
    floor = propensity_floor(rows, config.stats) if config.log.propensity else None
    splits = as_trained(
        splits, item_stats, list(by_day.index), day, config.stats, max_stats_rows, floor
    )
    shard_sets = write_shards(splits, by_split.rows.to_dict(), folder, settings.workers)

    estimated_conformity = 0.0
    if settings.conformity is None and len(by_day) > 2:
        ranked, days = (
            with_served_stats(rows.where("NOT uniform"), item_stats),
            (day - by_day.index.min()).days,
        )
        on_each_day = position_stats.withColumn("event_date", F.explode(F.lit(list(by_day.index))))
        seen = with_curve(ranked, on_each_day, {"_seen": "examination_ranked"}, config.stats)
        estimated_conformity = conformity(
            seen, item_stats.where(on_days([day])), days, config.stats
        )
    return Training(
        settings=settings,
        # A handful of rows may leave one split empty, or nothing to validate by.
        training=shard_sets.get(TRAINING) or shard_sets[VALIDATION],
        validation=shard_sets[VALIDATION if can_validate else TRAINING],
        folder=folder,
        totals=exposure.log_totals(cells, encoder, list(curve.values())),
        conformity=estimated_conformity,
        validation_day=validation_day,
        table_versions=versions,
        previous=previous,
    )
