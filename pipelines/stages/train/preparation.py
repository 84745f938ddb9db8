"""Turn the training window of `features` into an encoder and shards, ready for the ranks."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from dib_serving.encoder import Encoder
from pipelines.config import Config
from pipelines.engine.ledger import total_rows
from pipelines.engine.stage import Inputs, Workspace
from pipelines.io.frames import on_days
from pipelines.io.names import event_columns
from pipelines.runtime.days import span
from pipelines.runtime.errors import DibError
from pipelines.stages.audit.left_out import recorded_left_out
from pipelines.stages.features.declared import IDS, counters
from pipelines.stages.features.snapshots import StageDimensions
from pipelines.stages.ingest.floods import cached_flooding_users
from pipelines.stages.ingest.slates import has_click_above, with_slates
from pipelines.stages.outcomes import stage as outcomes
from pipelines.stages.outcomes.labels import checked_totals, labels_of
from pipelines.stages.outcomes.settings import heads_of
from pipelines.stages.stats.conformity import conformity
from pipelines.stages.stats.curves import pooled, with_curve
from pipelines.stages.train import exposure
from pipelines.stages.train.continuing import Lineage, Predecessor, lineage_settings
from pipelines.stages.train.entities import SAMPLE_ROWS, field_entities
from pipelines.stages.train.rank import Training
from pipelines.stages.train.row_context import as_trained, propensity_floor, with_served_stats
from pipelines.stages.train.shards import encoded, write_shards
from pipelines.stages.train.split import (
    TRAINING,
    VALIDATION,
    day_to_validate,
    least_day_rows,
    with_split,
)
from pipelines.stages.train.store import load_encoder, save_part
from pipelines.stages.train.vocabulary import extended_encoder, fit_encoder
from pipelines.stages.train.warm_start import with_previous_values
from pipelines.stages.train.window import NO_UNIFORM, NothingToLearnError, window_rows

READ = ("features", "item_stats", "position_stats")


def left_out_of_window(config: Config, inputs: Inputs) -> dict[date, str]:
    """Return the days of the training window that nothing learns from, each with its reason."""
    stats, length = inputs.records["stats"], config.train.window_days
    return recorded_left_out(stats, inputs.day, length, config.stats)


def prepare(
    config: Config,
    inputs: Inputs,
    workspace: Workspace,
    previous: str | None = None,
    continued: Predecessor | None = None,
) -> Training:
    """Fit the encoder, write the window's rows as shards, and return the `Training` to run.

    The encoder and the shards go into the scratch folder. `previous` is the folder of a model for a
    warm start. If a model is `continued`, only the rows that are new to it are written.
    """
    day, settings, folder = inputs.day, config.train, workspace.scratch
    versions = {table: inputs.versions(table) for table in READ}
    learned = continued.lineage if continued else None
    built, left_out = inputs.records["features"], left_out_of_window(config, inputs)
    features, flooders = inputs.table("features"), cached_flooding_users(inputs, workspace)
    window, by_day = window_rows(features, flooders, day, built, left_out, config, learned)
    rows, days = window.where("_is_used"), list(by_day.index)
    if continued and by_day.rows.sum() < least_day_rows(continued.window_rows):
        raise NothingToLearnError("the new rows are too few to calibrate on")
    learned_days = built.keys() & {*days, *(learned.days if learned else ())}
    Lineage(
        settings=lineage_settings(config),
        days={other: built[other].fingerprint for other in sorted(learned_days)},
        last_time=int(by_day.last_time.fillna(0).max()),
    ).save(folder)
    validation_day = day_to_validate(by_day[by_day.is_settled], settings)
    position_stats = inputs.table("position_stats").where(on_days([day]))
    curve_rows = pooled(position_stats).select("position", "examination_ranked").collect()
    curve: dict[int, float] = dict(sorted(map(tuple, curve_rows)))

    if continued:
        count, earlier = int(by_day.rows.sum()), load_encoder(continued.folder)
        encoder = extended_encoder(rows, count, earlier, settings)
    else:
        encoder = new_encoder(config, inputs, workspace, rows, by_day.rows, list(curve))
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
        marked = with_split(marked.where("_is_used"), validation_day, settings)
        return marked.withColumn("_split", F.lit(VALIDATION)) if continued else marked

    cells = exposure.cell_totals(split(window), config.stats, "_split", "_is_kept")
    by_split = cells[cells["_is_kept"]].groupby("_split")[["rows", "clicks"]].sum()
    if continued:  # a full training would drop the same share of the non-clicks
        kept_share = by_split.rows.sum() / by_day.rows.sum()
        continued = continued._replace(window_rows=round(continued.window_rows * kept_share))
    can_validate = bool(by_split.clicks.get(VALIDATION))
    if settings.uniform_validation_share and not can_validate:
        raise DibError(f"train.uniform_validation_share leaves no click to validate on{NO_UNIFORM}")
    splits = split(encoded(window, [*event_columns(window), "_is_used"], folder)).where("_is_kept")
    stats_days = span(day, (days[0] - day).days, 0)
    item_stats = inputs.table("item_stats").where(on_days(stats_days))
    max_stats_rows = total_rows(inputs.records["stats"], stats_days)
    floor = propensity_floor(rows, config.stats) if config.log.propensity else None
    splits = as_trained(splits, item_stats, days, day, config.stats, max_stats_rows, floor)
    outcome_totals = []
    if outcomes.applies(config):
        earlier_days = settings.window(day)  # an experiment's inputs have the day itself too
        sound_days = set(earlier_days).intersection(built) - left_out.keys()
        rows_by_day = {other: built[other].rows for other in sound_days}
        known = inputs.table("outcomes").where(on_days(earlier_days))
        labels = labels_of(known, rows_by_day, config, folder)
        splits, outcome_totals = labels.added_to(splits), checked_totals(labels, rows_by_day)
    counts, heads = by_split.rows.to_dict(), len(encoder.heads)
    shard_sets = write_shards(splits, counts, folder, settings.workers, heads)
    totals = exposure.log_totals(cells, encoder, list(curve.values()))

    estimated_conformity = 0.0
    if settings.conformity is None and len(days) > 2 and not continued:
        ranked = with_served_stats(rows.where("NOT uniform"), item_stats)
        on_each_day = position_stats.withColumn("event_date", F.explode(F.lit(days)))
        seen = with_curve(ranked, on_each_day, {"_seen": "examination_ranked"}, config.stats)
        latest_stats = item_stats.where(on_days([day]))
        estimated_conformity = conformity(seen, latest_stats, (day - days[0]).days, config.stats)
    return Training(
        settings=settings,
        # A handful of rows may leave one split empty, or nothing to validate by.
        training=shard_sets.get(TRAINING) or shard_sets[VALIDATION],
        validation=shard_sets[VALIDATION if can_validate else TRAINING],
        folder=folder,
        totals=replace(totals, outcomes=outcome_totals),
        conformity=estimated_conformity,
        table_versions=versions,
        validation_day=validation_day,
        previous=previous,
        continued=continued,
    )


def new_encoder(
    config: Config,
    inputs: Inputs,
    workspace: Workspace,
    rows: DataFrame,
    rows_by_day: pd.Series,
    positions: Sequence[int],
) -> Encoder:
    """Work out each field's entity from the latest events, and fit an encoder to the rows."""
    settings, count, latest_first = config.train, int(rows_by_day.sum()), rows_by_day[::-1]
    lookups = StageDimensions(config, inputs, workspace).without_rows()
    sampled_days = latest_first[latest_first.cumsum() - latest_first < SAMPLE_ROWS]
    events = inputs.table("events").where(on_days(list(sampled_days.index)))
    fields = field_entities(events, int(sampled_days.sum()), config, lookups)
    fields = {f: entity for f, entity in fields.items() if settings.side_features or f.name in IDS}
    return replace(
        fit_encoder(rows, count, fields, positions, settings),
        contexts=exposure.common_contexts(rows),
        ranker_scores=exposure.score_quantiles(rows, count),
        counters=list(counters(config)),
        heads=heads_of(config.outcomes),
    )
