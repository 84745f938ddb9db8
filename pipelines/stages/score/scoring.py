"""Score rows of `features` with one or more models."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from dib_model.batch import prediction_names
from pipelines.io.frames import fits_broadcast, on_days
from pipelines.io.names import event_columns
from pipelines.stages.train.device import task_device
from pipelines.stages.train.field_reader import (
    ROW_LOCATION,
    in_file_order,
    with_fields,
    with_row_location,
)
from pipelines.stages.train.row_context import how_shown_columns, with_served_stats
from pipelines.stages.train.store import load_encoder, load_model, stored_heads


def rows_to_score(
    features: DataFrame, item_stats: DataFrame, day: date, item_count: int
) -> DataFrame:
    """Return the day's event columns, with where each row is stored and its item's statistics."""
    features = with_row_location(features, on_days([day]))
    rows = features.select(*event_columns(features), *ROW_LOCATION)
    stats = item_stats.where(on_days([day]))
    is_small = fits_broadcast(stats, item_count)
    rows = with_served_stats(rows, stats, is_small)
    return rows if is_small else in_file_order(rows)


def score(
    features: DataFrame, folders: Mapping[str, str], device: str, lost: Collection[str] = ()
) -> DataFrame:
    """Return the event columns with the `prediction_names` and `model_id`, once for each model.

    `features` comes from `rows_to_score`. `folders` maps each `model_id` to its folder, and the
    models must share an encoder. Several give only the click's columns.
    The fields named in `lost` count as null.
    """
    event_names, encoder_folder = event_columns(features), next(iter(folders.values()))
    predicted = prediction_names(stored_heads(encoder_folder) if len(folders) == 1 else ())

    def predict(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import torch

        torch.set_num_threads(1)
        encoder, torch_device = load_encoder(encoder_folder), task_device(device)
        models = {name: load_model(folder, torch_device) for name, folder in folders.items()}
        for rows in with_fields(batches, encoder.names()):
            batch = encoder.batch(rows).to(torch_device)
            for name, model in models.items():
                columns = model.predictions(batch)
                added = [*(columns[n].cpu().numpy() for n in predicted), pa.repeat(name, len(rows))]
                yield from pa.table([*rows.select(event_names).columns, *added], names).to_batches()

    schema = StructType(list(features.select(event_names).schema))
    for name in predicted:
        schema.add(name, "double")
    names = schema.add("model_id", "string").names
    nulls = (F.lit(None).cast("string").alias(name) for name in lost if name not in event_names)
    shown_columns = (value.alias(name) for name, value in how_shown_columns(features).items())
    inputs = features.select(
        *event_names, *ROW_LOCATION, "_clicks", "_popularity", *shown_columns, *nulls
    )
    return inputs.mapInArrow(predict, schema)
