"""Numbers, vectors and text as the model gets them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F
from sklearn.decomposition import PCA

from dib_model.batch import ITEM_ID, NULL, NUMBER_STEP, OTHER, RESERVED_ROWS, UNSEEN
from dib_serving import values
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds import KINDS
from dib_serving.kinds.base import hashed
from pipelines.io.sources.values import SPARK
from pipelines.stages.features.fields import overlap


def encoded(kind, column, known):
    slots = np.zeros((1 + KINDS[kind].number_count(known), len(column)), np.int32)
    KINDS[kind].encode(column, known, 0, slots)
    return slots[0], slots[1:].T * NUMBER_STEP


@given(st.lists(st.floats(allow_nan=False), min_size=1))
def test_a_numbers_place_keeps_its_order_whatever_the_values(numbers):
    column = pa.array(sorted(numbers), pa.float64())
    places = encoded("numeric", column, KINDS["numeric"].fit(column, 16))[1][:, 0]
    assert (np.diff(places) >= 0).all()


def test_values_within_a_bin_and_beyond_the_last_edge_are_told_apart():
    edges = KINDS["numeric"].fit(np.random.default_rng(0).lognormal(size=5000), 16)
    bins, places = encoded("numeric", pa.array([1.05, 1.06, 20.0, 21.0, None]), edges)
    assert bins[0] == bins[1] and bins[2] == bins[3]
    assert (np.diff(places[:4, 0]) > 0).all() and places[4, 0] == 0


def test_a_vector_becomes_its_principal_components():
    vectors = np.random.default_rng(0).normal(size=(300, 80)) * np.arange(1, 81)
    column = pa.array([*vectors.tolist(), None, [], [1.0], [np.inf] * 80])
    codes, numbers = encoded("vector", column, KINDS["vector"].fit(pa.chunked_array([column]), 16))
    assert list(codes[299:]) == [RESERVED_ROWS, NULL, NULL, UNSEEN, UNSEEN]
    assert not numbers[300:].any()
    expected = PCA(64, svd_solver="full").fit_transform(vectors)
    scale = numbers[:300].std() / expected.std()
    assert np.abs(numbers[:300]) == pytest.approx(scale * np.abs(expected), abs=1e-4)
    nothing = KINDS["vector"].fit(pa.chunked_array([column[300:302]]), 16)
    assert list(encoded("vector", column[299:301], nothing)[0]) == [UNSEEN, NULL]


def test_spark_and_the_scorer_read_vectors_and_text_alike(spark):
    spellings = ["[0.5,-1,2e-3]", "[ 0.5 -1.\n 0.002]", "{0.5,-1,0.002}", '["0.5", "-1", "0.002"]']
    phrases = ["Red  BOOTS, size-9!", "boots", "Ünï’s café", "赤いブーツ 9", "NULL", "", "?", None]
    text, vector, column = KINDS["text"], KINDS["vector"], F.col("text")
    words = text.parse(SPARK, column, ",")
    rows = spark.createDataFrame(pa.table({"text": spellings + phrases})).select(
        "text",
        words,
        vector.parse(SPARK, column, ","),
        vector.is_unreadable(SPARK, column, ","),
        overlap(words, F.lit(["red", "boots", "red"])),
    )
    found = {row[0]: row[1:] for row in rows.collect()}
    for written, (their_words, numbers, _, share) in found.items():
        assert (text.read(written, ","), vector.read(written, ",")) == (their_words, numbers)
        assert values.overlap(their_words, ["red", "boots", "red"]) == share
    assert [found[spelling][1:3] for spelling in spellings] == [([0.5, -1, 0.002], False)] * 4
    assert found[phrases[0]] == (["red", "boots", "size", "9"], [], True, 1.0)
    assert found[phrases[3]][0] == [*"赤いブーツ9"]
    assert found["NULL"] == (None, [], False, None)


def test_clicked_items_take_the_items_own_rows():
    fields = [Field("item_id", "categorical"), Field("clicks", "multi")]
    known = [np.sort(hashed(pa.array(["a", "b"]))[0]), np.zeros(0, np.int64)]
    encoder = Encoder(fields, known, [1, 2], known[1], [ITEM_ID, OTHER], item_lists=["clicks"])
    ids = encoder.ids(pa.table({"item_id": ["a", "b"], "clicks": [["b", "a"], None]}))
    assert list(ids[0, 1:]) == list(ids[::-1, 0])
    alone = encoder.ids(pa.table({"item_id": ["b"], "clicks": pa.nulls(1)}))
    assert list(alone[0]) == list(ids[1])
