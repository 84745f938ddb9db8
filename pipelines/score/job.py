"""The scoring stage."""

from collections.abc import Iterable, Iterator
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from pipelines.ledger import Outcome
from pipelines.names import EVENT_COLUMNS
from pipelines.stage import Job
from pipelines.tables import on_days
from pipelines.train.job import model_folder, model_id
from pipelines.train.store import load_encoder, load_model


def build(job: Job) -> dict[date, Outcome]:
    for day in job.days:
        name, where = model_id(day, job.inputs["train"][day]), on_days([day])
        rows = job.read("features", "features").where(where)
        scored = score(rows, model_folder(job.warehouse, name))
        job.warehouse.replace("predictions", scored.withColumn("model_id", F.lit(name)), where)
    counted = job.warehouse.count_by_day("predictions", job.days)
    return {day: Outcome(job.ledger.rows_out("features", [day]), n) for day, n in counted.items()}


def score(features: DataFrame, folder: str) -> DataFrame:
    """The event columns, with `score` and `probability` from the model in `folder`."""
    carried = list(EVENT_COLUMNS)

    def predict(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import torch

        from dib_model.batch import Batch

        torch.set_num_threads(1)
        encoder, model = load_encoder(folder), load_model(folder)
        for rows in batches:
            ids = torch.from_numpy(encoder.ids(rows))
            position = torch.from_numpy(encoder.position_codes(rows["position"]))
            unknown = torch.full((len(ids),), torch.nan)
            scores, chances = model.predict(Batch(ids, unknown, position, unknown))
            result = rows.select(carried).append_column("score", pa.array(scores.numpy()))
            yield result.append_column("probability", pa.array(chances.numpy()))

    schema = StructType(list(features.select(carried).schema))
    schema.add("score", "double").add("probability", "double")
    return features.select(*carried, *load_encoder(folder).columns()).mapInArrow(predict, schema)
