"""From features to batches: vocabulary, split, export and Petastorm."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from delta.tables import DeltaTable
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from dib_model.batch import COLUMNS, NULL, OTHER, PADDING, UNSEEN
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds import KINDS
from dib_serving.kinds.base import hashed
from pipelines.io.frames import on_days
from pipelines.runtime.days import span
from pipelines.runtime.errors import DibError
from pipelines.runtime.spark_versions import INSTALLED
from pipelines.stages.stats.settings import Stats
from pipelines.stages.train import reader
from pipelines.stages.train import shards as exporting
from pipelines.stages.train.field_reader import (
    ROW_LOCATION,
    in_file_order,
    with_fields,
    with_row_location,
)
from pipelines.stages.train.reader import Shard
from pipelines.stages.train.row_context import as_trained, propensity_floor
from pipelines.stages.train.settings import Train
from pipelines.stages.train.split import VALIDATION, day_to_validate, is_used, with_split
from pipelines.stages.train.store import save_part
from pipelines.stages.train.vocabulary import fit_encoder
from pipelines.stages.train.window import is_settled
from tests.pipeline.logs import DAY

FIELDS = [Field("word", "categorical"), Field("size", "numeric"), Field("tags", "multi")]
SCHEMA = "event_id string, word string, size double, tags array<string>"


def in_delta(rows, folder, **options):
    """As a day of `features`."""
    dated = rows.withColumn("event_date", F.lit(DAY))
    dated.write.options(**options).save(str(folder), "delta", "append", "event_date")
    return with_row_location(rows.sparkSession.read.load(str(folder), "delta"), on_days([DAY]))


def test_the_hash_is_sparks_as_in_released_models(spark):
    words = ["Spark", "", "é世界🙂", "x" * 100, "Spark"]
    theirs = spark.createDataFrame([(word,) for word in words], "word string")
    hashes, places = hashed(pa.array([*words, None]))
    assert hashes[places[:-1]].tolist() == [
        n for (n,) in theirs.select(F.xxhash64("word")).collect()
    ]
    assert places[-1] == len(hashes) == 4


@pytest.mark.parametrize("marks_deletions", ["false", "true"])
def test_fields_read_from_the_files_are_those_that_spark_reads(spark, tmp_path, marks_deletions):
    """Over row groups, with a column that old files lack, deleted rows, and an awkward path."""
    folder = tmp_path / "50% of a+b [é]"
    rows = spark.range(0, 700, 1, 2).selectExpr(
        "string(id) as event_id",
        "if(id % 7 = 0, null, string(id % 13)) as word",
        "if(id % 5 = 0, null, slice(array('a', string(id), 'c'), 1, id % 4)) as tags",
    )
    spark.conf.set("parquet.block.row.count.limit", 100)
    in_delta(rows, folder, **{"delta.enableDeletionVectors": marks_deletions})
    spark.conf.unset("parquet.block.row.count.limit")
    DeltaTable.forPath(spark, str(folder)).delete("event_id like '1_'")
    later = spark.createDataFrame([("new", "w", 1.5, [])], SCHEMA)
    table = in_delta(later, folder, mergeSchema="true").where("event_id not like '%3'")

    names = ["event_id", *(field.name for field in FIELDS)]
    places = table.select(*ROW_LOCATION).toArrow().to_batches(max_chunksize=70)
    parts = list(with_fields(places, names))
    found = [row for part in parts for row in part.to_pylist()]
    assert len(found) == 622
    assert len(parts) > 4 or INSTALLED == "3.5"  # whose Parquet cuts row groups by bytes alone
    assert found == table.select(names).toArrow().to_pylist()
    shuffled = in_file_order(table.select(*ROW_LOCATION).repartition(3)).toArrow().to_batches()
    assert len(list(with_fields(shuffled, names))) == len(parts)


def test_rare_capped_unseen_and_null_values(spark, tmp_path):
    words = ["a"] * 5 + ["b"] * 4 + ["capped"] * 3 + ["rare"] + [None] * 6
    rows = [
        (str(n), word, float(n % 2), ["x", "y"] if n else ["once"]) for n, word in enumerate(words)
    ]
    settings = Train(min_count=2, max_vocabulary=2)
    table = in_delta(spark.createDataFrame(rows, SCHEMA), tmp_path)
    fitted = fit_encoder(table, len(rows), dict.fromkeys(FIELDS, OTHER), [], settings)
    encoder = Encoder.loads(*fitted.dumps())
    assert (encoder.layout.sizes, encoder.layout.widths) == ((4, 4, 4), (1, 2, 2))

    cases = [
        ("a", -9.0, ["x", "y", "x"]),
        ("b", 0.0, ["y"]),
        ("capped", 1.0, ["once", "x"]),
        ("new", 9.0, []),
        (None, None, None),
    ]
    frame = spark.createDataFrame([("", *case) for case in cases], SCHEMA)
    ids = encoder.ids(frame.toArrow())[:, encoder.layout.id_slots]
    word, size, first = (ids[:, :3] - encoder.layout.offsets[:3]).T.tolist()
    assert sorted(word[:2]) == [2, 3] and word[2:] == [UNSEEN, UNSEEN, NULL]
    assert size == [2, 2, 3, 3, NULL]
    assert first[2:] == [UNSEEN, NULL, NULL]
    assert ids[:, 3].tolist() == [ids[1, 2], PADDING, ids[0, 2], PADDING, PADDING]


@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0])), st.integers(2, 8))
def test_no_bin_is_empty(values, bins):
    sample = np.array(values, float)
    edges, known = KINDS["numeric"].fit(sample, bins), sample[~np.isnan(sample)]
    assert len(edges) < bins
    assert len(set(np.searchsorted(edges, known))) == (len(edges) + 1 if len(known) else 0)


@pytest.mark.parametrize(
    ("earlier", "last", "clicks", "share"),
    [
        (250, 250, 1, 0.2),
        (0, 500, 1, None),
        (3, 497, 1, None),
        (498, 2, 1, None),
        (250, 250, 0, None),
    ],
)
def test_a_share_of_each_users_rows_validates(spark, earlier, last, clicks, share):
    by_day = pd.DataFrame({"rows": [earlier, last], "clicks": clicks}, [DAY - timedelta(1), DAY])
    settings = Train(validation_share=share)
    rows = spark.range(500).select(
        F.col("id").cast("string").alias("event_id"),
        (F.col("id") % 50).cast("string").alias("user_id"),
        F.lit(DAY).alias("event_date"),
        F.lit(0).alias("label"),
    )
    held = with_split(rows, day_to_validate(by_day, settings), settings).where(
        F.col("_split") == VALIDATION
    )
    assert [row["count"] for row in held.groupBy("user_id").count().collect()] == [2] * 50


def test_shares_of_the_uniform_rows_and_of_the_negatives(spark):
    rows = spark.range(8000).selectExpr(
        "id as event_id",
        "date'2026-03-01' as event_date",
        "id % 2 as label",
        "id < 4000 as uniform",
    )
    settings = Train(uniform_training_share=0.2, uniform_validation_share=0.4, negative_share=0.5)
    kept = with_split(rows.where(is_used(settings)), DAY, settings).where("_is_kept")
    found = {
        row[:3]: row[3] for row in kept.groupBy("uniform", "_split", "label").count().collect()
    }
    clicks = {(False, "training"): 2000, (True, "training"): 400, (True, "validation"): 800}
    expected = {(*key, y): n / (2 - y) for key, n in clicks.items() for y in (0, 1)}
    assert found == pytest.approx(expected, rel=0.15)


def test_each_row_gets_the_statistics_of_its_own_time(spark):
    window = [DAY - timedelta(age) for age in (4, 3, 2, 1)]
    stats = spark.createDataFrame(
        [(DAY - timedelta(age), "a", 10 - age, 1 - age / 10, 0.25 + age) for age in range(4)],
        "event_date date, item_id string, clicks long, popularity double, propensity double",
    )
    rows = zip([*window, window[3]], "aaaab", [0.5, None, 0.001, None, None], strict=True)
    logged = spark.createDataFrame(list(rows), "event_date date, item_id string, propensity double")
    logged = logged.selectExpr("*", "1 as label", "false as uniform", "'' as event_id")
    found = as_trained(logged, stats, window, DAY, Stats(period_days=2, min_propensity=0.1), most=4)
    names = "_period", "_clicks", "_popularity", "_own_popularity", "_propensity"
    assert list(map(tuple, found.orderBy("event_date", "item_id").select(*names).collect())) == [
        (1, None, 0.1, 0.8, 0.5),
        (1, 7, 0.7, 0.8, 0.25),
        (0, 8, 0.8, 1.0, 0.1),
        (0, 9, 0.9, 1.0, 0.25),
        (0, None, 0, None, 0.1),
    ]


@pytest.mark.parametrize(("smallest", "floor"), [(0.02, 0.01), (1e-5, 1e-5)])
def test_logged_propensities_are_clipped_only_at_their_own_low_end(spark, smallest, floor):
    chances = [1e-12, *np.geomspace(smallest, 40 * smallest, 300).tolist(), None]
    rows = spark.createDataFrame([(chance,) for chance in chances], "propensity double")
    assert propensity_floor(rows, Stats()) == pytest.approx(floor, rel=0.05)


@pytest.mark.parametrize(
    ("delay", "delivered_until", "settled_until"), [(5, 72, 66), (0, 67, 66), (0, 72, 71)]
)
def test_a_row_is_settled_once_its_click_has_had_time_to_arrive(
    spark, delay, delivered_until, settled_until
):
    """One row an hour, for three days."""
    rows = spark.range(72).selectExpr(
        "id",
        "timestamp_seconds(3600 * id) as event_time",
        "to_date(timestamp_seconds(3600 * id)) as event_date",
        f"timestamp_seconds(3600 * (id + {delay})) as click_time",
        f"int(id + {delay} < {delivered_until}) as label",
    )
    settled = rows.where(is_settled(rows, span(date(1970, 1, 1), 0, 2)))
    assert settled.agg(F.max("id")).collect()[0][0] == settled_until


def exported(spark, folder, count, ranks):
    """Each row's one id is its number."""
    encoder = Encoder([FIELDS[1]], [np.arange(count - 1.0)], [1], np.array([], np.int64), [OTHER])
    target = f"{folder}/#{ranks}?"
    save_part(target, "encoder", *encoder.dumps())
    rows = spark.range(count).select(
        F.col("id").cast("string").alias("event_id"),
        F.col("id").cast("double").alias("size"),
        F.lit(None).cast("int").alias("position"),
        F.lit("all").alias("_split"),
    )
    rows.write.parquet(path := f"{folder}/rows{ranks}")
    rows = with_row_location(spark.read.parquet(path), "true")
    rows = exporting.encoded(rows, ["event_id", "size", "position", "_split"], target)
    own = {"_label": F.col("size") % 2, "_key": F.xxhash64("event_id")}
    rows = rows.withColumns({f"_{name}": F.lit(1) for name in COLUMNS} | own)
    return exporting.write_shards(rows, {"all": count}, target, ranks)["all"]


def global_batches(export, epoch, size=16):
    shards = (Shard(export, rank, 1).batches(size, 0, epoch) for rank in range(export.ranks))
    steps = []
    for parts in zip(*shards, strict=True):
        rows = sorted(id - 3 for batch, _ in parts for id in batch.ids[:, 0].tolist())
        assert {count for _, count in parts} == {len(rows)}
        assert all(((batch.ids[:, 0] - 3) % 2 == batch.label).all() for batch, _ in parts)
        steps.append(rows)
    return steps


@pytest.mark.parametrize(("count", "ranks"), [(1, 2), (2, 3), (301, 2), (301, 4)])
def test_every_row_is_read_once_an_epoch_in_the_same_batches(
    spark, tmp_path, monkeypatch, count, ranks
):
    monkeypatch.setattr(exporting, "CHUNK_ROWS", 100)
    export, alone = (exported(spark, tmp_path, count, n) for n in (ranks, 1))
    epochs = [global_batches(export, epoch) for epoch in (1, 2)]
    for epoch, steps in enumerate(epochs, 1):
        assert sorted(row for step in steps for row in step) == list(range(count))
        assert steps == global_batches(alone, epoch)
    assert count < 16 or epochs[0] != epochs[1]
    shares = [sum(len(export.rows_of(c, rank)) for c in export.chunks) for rank in range(ranks)]
    assert max(shares) - min(shares) <= len(export.chunks)

    monkeypatch.setattr(reader, "PIECE_ROWS", 12)
    large = global_batches(export, 1, size=180)  # more than a chunk holds
    assert len(large) == 1 + count // 180 and large == global_batches(alone, 1, size=180)
    assert sorted(row for step in large for row in step) == list(range(count))


def test_rows_that_go_missing_are_noticed(spark, tmp_path):
    export = exported(spark, tmp_path, 10, 1)
    with open(export.file(0), "rb") as file:
        rows = pq.read_table(file)
    shortened = replace(export, folder=str(tmp_path / "short"))
    (tmp_path / "short").mkdir()
    pq.write_table(rows[1:], shortened.file(0))
    with pytest.raises(DibError, match="10 rows were written and 9 were read"):
        global_batches(shortened, 1)
