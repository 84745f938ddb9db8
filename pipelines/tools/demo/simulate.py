"""Writes a simulated world's log, dimension tables and config, using Spark."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from pipelines.tools.demo.world import FIELDS, World, field_names

BLOCKS_PER_TASK = 40


def simulate(spark: SparkSession, world: World, folder: Path) -> Path:
    """Write the world's log, users, items and config into `folder`, and return the config's path.

    The ranker reacts to the previous day's clicks, so a first pass counts each day's clicks by
    item. The log has the true `relevance`, which the config does not declare as a field.
    """
    context = spark.sparkContext
    tasks = min(world.blocks, max(context.defaultParallelism, world.blocks // BLOCKS_PER_TASK))
    blocks = context.parallelize(range(world.blocks), tasks)
    clicks = [np.zeros(world.item_count)]
    for day in range(world.days - 1):
        clicks_in_block = partial(world.clicks_by_item, day, yesterday=clicks[-1])
        clicks.append(blocks.map(clicks_in_block).reduce(operator.add))

    def log(block: int) -> pa.Table:
        return pa.concat_tables(world.impressions(d, block, c) for d, c in enumerate(clicks))

    tables = {
        "log": generate_blocks(spark.range(0, world.blocks, 1, tasks), log),
        "users": generate_blocks(spark.range(0, world.blocks, 1, tasks), world.user_table),
        "items": generate_blocks(spark.range(0, 1, 1, 1), lambda _: world.item_table()),
    }
    for name, table in tables.items():
        table.write.parquet(str(folder.absolute() / name), mode="overwrite")
    path = folder / "dib.yaml"
    path.write_text(yaml.safe_dump(config(), sort_keys=False, default_flow_style=None))
    return path


def generate_blocks(blocks: DataFrame, make_table: Callable[[int], pa.Table]) -> DataFrame:
    """Return the rows that `make_table` gives, on the executors, for each `id` in `blocks`."""

    def tables(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for block in batch["id"].to_pylist():
                yield from make_table(block).to_batches()

    return blocks.mapInArrow(tables, from_arrow_schema(make_table(0).schema))


def config() -> dict:
    """Return the config for the simulated files, with paths relative to their folder."""
    names = [field_names(entity) for entity in FIELDS]
    return {
        "warehouse": "warehouse",
        "log": {
            "path": "log",
            "user": "user_id",
            "item": "item_id",
            "label": "click",
            "time": "time_ms",
            "position": "slot",
            "uniform": "is_uniform",
            "request": "slate_id",
            "context": ["surface"],
        },
        "dimensions": [{"path": "users", "key": "user_id"}, {"path": "items", "key": "item_id"}],
        "fields": {
            "categorical": [name for categorical, _ in names for name in categorical],
            "numeric": [name for _, numeric in names for name in numeric],
        },
        "train": {"workers": 2},
    }
