"""The hand-written pipeline's model inputs: codes from Spark ML, and hashed recent clicks."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.ml import PipelineModel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from benchmarks import spark_peers
from benchmarks.hand_written.job import COUNTER_WINDOWS, RECENT_CLICKS, SIDES, Job
from dib_model.batch import ITEM, OTHER, Layout
from dib_serving.encoder import Field
from pipelines.stages.train.settings import Train

SETTINGS, HASHED_ITEMS = Train(), 2**16


def fields_of(job: Job) -> list[Field]:
    """The slot is a field, which serving sets to the first."""
    counters = [
        f"{side}_{name}_{days}d"
        for side in SIDES
        for name in ("impressions", "coec")
        for days in COUNTER_WINDOWS
    ]
    names = ["user_id", "item_id", "slot", "hour", *job.categorical]
    return [Field(name, "categorical") for name in names] + [
        Field(name, "numeric") for name in job.numeric + counters
    ]


def layout_of(job: Job, encoder: PipelineModel) -> Layout:
    fields = fields_of(job)
    return Layout(
        (*spark_peers.sizes(encoder, fields, SETTINGS), HASHED_ITEMS),
        (*[1] * len(fields), RECENT_CLICKS),
        (*(ITEM if field.name.startswith("item") else OTHER for field in fields), OTHER),
    )


def with_ids(job: Job, encoder: PipelineModel, rows: DataFrame) -> DataFrame:
    """Add `ids`, with a code for each slot of the layout. A field that the rows lack is null."""
    fields = fields_of(job)
    lacking = {field.name for field in fields} - set(rows.columns)
    rows = rows.withColumns(dict.fromkeys(lacking, F.lit(None).cast("int")))
    numbers = [field.name for field in fields if field.kind == "numeric"]
    rows = rows.withColumns({name: F.coalesce(name, F.lit(float("nan"))) for name in numbers})
    recent = [F.lit(0)] * RECENT_CLICKS
    if "recent" in rows.columns:
        recent = [F.pmod(F.hash(F.get("recent", n)), HASHED_ITEMS) for n in range(RECENT_CLICKS)]
    return encoder.transform(rows).withColumn("ids", F.array(*spark_peers.codes(fields), *recent))


def as_matrix(ids: pa.ListArray) -> NDArray:
    return np.array(ids.flatten(), np.int64).reshape(len(ids), -1)
