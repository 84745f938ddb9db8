"""The table of features that the Spark benchmarks share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from dib_model import checkpoint
from dib_model.batch import ITEM, ITEM_ID, OTHER, USER_ID
from dib_model.model import Model
from dib_serving.encoder import Encoder, Field
from pipelines.io.frames import on_days
from pipelines.io.warehouse import Warehouse
from pipelines.runtime.session import prepare, start_spark
from pipelines.stages.features.declared import IDS
from pipelines.stages.train.field_reader import with_row_location
from pipelines.stages.train.settings import Train
from pipelines.stages.train.store import save_part

DAY = date(2026, 3, 8)
SETTINGS = Train()


@contextmanager
def scratch_warehouse() -> Iterator[Warehouse]:
    spark = start_spark({}, workers=1)
    prepare(spark, "UTC")
    with tempfile.TemporaryDirectory() as folder:
        yield Warehouse(lambda: spark, folder)


def field_entities(count: int) -> dict[Field, str]:
    """A fifth of the fields are numbers, and half describe the item."""
    ids = {Field(n, "categorical"): s for n, s in zip(IDS, (USER_ID, ITEM_ID), strict=True)}
    return ids | {
        Field(f"f{n}", "categorical" if n % 5 else "numeric"): ITEM if n % 2 else OTHER
        for n in range(count - 2)
    }


def features(warehouse: Warehouse, rows: int, count: int) -> DataFrame:
    """A day in Delta. Text fields have 10 to 10,000 values, and all are skewed."""

    def value(field: Field, size: int) -> Column:
        lot = F.pmod(F.xxhash64("id", F.lit(field.name)), F.lit(2**30)) / 2**30
        drawn = F.pow(F.lit(size), lot)
        text = F.concat(F.lit("v"), drawn.cast("int").cast("string"))
        return (drawn if field.kind == "numeric" else text).alias(field.name)

    sizes = [rows // 5, rows // 50, *np.geomspace(10, 10_000, count - 2).astype(int).tolist()]
    table = warehouse.spark.range(rows).select(
        F.lit(DAY).alias("event_date"),
        F.col("id").cast("string").alias("event_id"),
        F.timestamp_seconds("id").alias("event_time"),
        (F.col("id") % 5 == 0).cast("int").alias("label"),
        F.lit(None).cast("timestamp").alias("click_time"),
        F.lit(None).cast("int").alias("position"),
        F.lit(None).cast("double").alias("propensity"),
        F.lit(False).alias("uniform"),
        *map(value, field_entities(count), sizes, strict=True),
    )
    warehouse.replace("features", table, on_days([DAY]))
    return with_row_location(warehouse.read("features"), on_days([DAY]))


def save_untrained(encoder: Encoder, folder: str) -> None:
    """Its weights do not matter to the time."""
    save_part(folder, "encoder", *encoder.dumps())
    save_part(folder, "model", *checkpoint.dumps(Model(SETTINGS, encoder.layout)))
