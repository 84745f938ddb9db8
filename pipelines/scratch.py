"""Folders in the warehouse that one run works in."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame

from pipelines import storage
from pipelines.sources.listing import literal
from pipelines.tables import Warehouse

EXPORTS, CHECKPOINTS = "_exports", "_checkpoints"


def folder_claim(*parts: str) -> str:
    return "/".join(parts)


@contextmanager
def own_folder(warehouse: Warehouse, *parts: str) -> Iterator[str]:
    """One that no other run uses or cleans away meanwhile."""
    with warehouse.claims.hold(writes=[folder_claim(*parts)]):
        yield warehouse.path(*parts)


@contextmanager
def scratch_folder(warehouse: Warehouse) -> Iterator[str]:
    with own_folder(warehouse, EXPORTS, uuid.uuid4().hex) as folder:
        try:
            yield folder
        finally:
            storage.remove(folder)


def staged(rows: DataFrame, scratch: str) -> DataFrame:
    """The rows, computed once. Unlike a local checkpoint, files outlive an executor, and unlike a
    cache they leave later plans short."""
    rows.write.parquet(path := f"{scratch}/{uuid.uuid4().hex}")
    return rows.sparkSession.read.schema(rows.schema).parquet(literal(path))
