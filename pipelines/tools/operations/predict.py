"""`dib predict`: score any table of candidates with the model in service and the day's features."""

from collections.abc import Iterable, Iterator
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from dib_model.batch import score_names
from pipelines.config import Config
from pipelines.engine.runner import build_needed
from pipelines.engine.stage import Workspace
from pipelines.io import outside
from pipelines.io.frames import materialize
from pipelines.io.scratch import scratch_folder
from pipelines.io.sources.table import MALFORMED, explain_read_errors
from pipelines.runtime import s3
from pipelines.runtime.console import activity
from pipelines.stages.entities.stage import key_tables_of
from pipelines.stages.train.device import task_device
from pipelines.stages.train.registry import require_fields
from pipelines.stages.train.store import load_encoder, load_model, stored_heads
from pipelines.tools.operations.candidate_rows import INPUT, read_candidate_rows
from pipelines.tools.operations.in_service import run_in_service


def predict(config: Config, day: date, source: str, target: str) -> int:
    """Write the rows of `source`, with their scores, as the day's rows of the Delta table `target`.

    Each is a path or a table's name. Return the number of rows.
    """
    s3.connect(config.spark, [source, target])
    run, stages, model = run_in_service(config, day, "entities")
    spark, folder = run.warehouse.spark, require_fields(config, model).folder(config.warehouse)
    outside.refuse_other_data(spark, target, "--output")
    read = {"entities": run.plan.needed["entities"]}
    with scratch_folder(run.warehouse) as scratch:
        layout = key_tables_of(config, run.inputs({day: ""}, read), Workspace(spark, scratch))
        with activity(f"Reading {source}"), explain_read_errors():
            rows = read_candidate_rows(spark, source, layout, scratch)
        build_needed(run, stages)
        table = run.inputs({day: ""}, read).table
        with activity(f"Scoring with {model.model_id}"):
            rows = rows.withColumn("event_date", F.coalesce(F.to_date("event_time"), F.lit(day)))
            rows = layout.with_fields(rows, load_encoder(folder).names(), table)
            stats = table("item_features").select("item_id", "_clicks", "_popularity")
            rows = scored(rows.join(stats, "item_id", "left"), folder, config.train.device)
            added = {"model_id": F.lit(model.model_id), "event_date": F.lit(day)}
            rows = materialize(with_input_columns(rows.withColumns(added)), scratch)
            outside.replace_day(rows, target, day)
            return rows.count()


def scored(rows: DataFrame, folder: str, device: str) -> DataFrame:
    """Return the ids and the `INPUT` of rows that have the model's fields, with its scores."""
    kept, names = ["user_id", "item_id", INPUT], score_names(stored_heads(folder))
    schema = StructType(list(rows.select(kept).schema))
    for name in names:
        schema.add(name, "double")

    def add_scores(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import torch

        torch.set_num_threads(1)
        encoder, model = load_encoder(folder), load_model(folder, task_device(device))
        for batch in batches:
            columns = model.predictions(encoder.batch(batch).to(model.device))
            scores = (columns[name].cpu().numpy() for name in names)
            yield pa.record_batch([*batch.select(kept).columns, *scores], [*kept, *names])

    return rows.mapInArrow(add_scores, schema)


def with_input_columns(rows: DataFrame) -> DataFrame:
    """Unpack `INPUT`. A column whose name is taken gets the prefix `input_`."""
    names = [name for name in rows.select(f"{INPUT}.*").columns if name != MALFORMED]
    unpacked = (F.col(INPUT)[n].alias(f"input_{n}" if n in rows.columns else n) for n in names)
    return rows.select("*", *unpacked).drop(INPUT)
