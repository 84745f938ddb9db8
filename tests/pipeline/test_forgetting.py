"""The parts of `dib forget`. A whole warehouse is searched in `integration/test_forget.py`."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from chispa import assert_df_equality
from xxhash import xxh64_intdigest

from dib_serving.scorer import Scorer
from pipelines.io.forgotten import FILE, add_forgotten, forgotten_in
from pipelines.runtime.errors import DibError
from pipelines.stages.train.store import load_encoder, load_model
from pipelines.tools.forgetting.models import erase_values
from pipelines.tools.forgetting.users import as_stored, ids_in_file
from tests.pipeline.logs import table
from tests.pipeline.test_released import ARCHIVE


def hash_of(text):
    return np.array([xxh64_intdigest(text.encode(), 42)], np.uint64).view(np.int64)


def test_the_list_grows_and_keeps_its_users_out_without_naming_them(spark, tmp_path):
    assert forgotten_in(str(tmp_path)) is None
    add_forgotten(str(tmp_path), ["ann b@example.com"])
    add_forgotten(str(tmp_path), ["70707", 'é"x', "urn:u:4=="])
    forgotten = forgotten_in(str(tmp_path))
    assert b"example" not in (tmp_path / FILE).read_bytes()

    def frame(*texts):
        return spark.createDataFrame([(text,) for text in texts], "raw string")

    users = forgotten.without(frame("70707", "707070", None, "ann b@example.com"), "raw")
    assert_df_equality(users, frame("707070", None), ignore_row_order=True)
    mentions = [
        '{"u":"é\\"x"}',
        "3;ann b@example.com;x",
        '{"a":{"u":70707.0',
        "user is '70707': no",
    ]
    mentions += ["keys like ['urn:u:4==']", "bad: urn:u:4==,5", "a\x0170707\x01", "?u=70707&p=1"]
    others = ['{"u":"707070"}', "ann b,c@example.com", None]
    blanked = forgotten.blanked(frame(*mentions, *others), "raw")
    assert_df_equality(blanked, frame(*[None] * 8, *others), ignore_row_order=True)


def test_a_released_model_and_export_take_an_erased_user_for_a_stranger(tmp_path):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    (export,), (model,) = (list(tmp_path.glob(f"*/{n}/*")) for n in ("serving", "model_files"))
    rows = table(tmp_path, "features")
    users = list(rows.user_id.unique()[:20])
    as_strangers = rows.assign(user_id=rows.user_id.mask(rows.user_id.isin(users), "stranger"))
    expected = Scorer(export).score(as_strangers)
    assert list(Scorer(export).score(rows)) != list(expected)
    stale = Scorer(export).encoder  # as a reader has it who came between two writes
    hashes = {"user_id": np.concatenate([hash_of(user) for user in users])}

    for folder in (export, model):
        assert [erase_values(str(folder), hashes) for _ in range(2)] == [True, False]
        assert not np.isin(hashes["user_id"], load_encoder(str(folder)).values[0]).any()
    scorer = Scorer(export)
    assert list(scorer.score(rows)) == list(expected)
    scorer.encoder = stale
    assert list(scorer.score(rows)) == list(expected)
    weights, encoder = load_model(str(model)).table.weight, load_encoder(str(model))
    assert (np.diff(encoder.values[0].astype(object)) > 0).all()
    erased = stale.ids(pa.table({"user_id": [*users, "stranger"]}))[:, 0]
    assert len(set(erased)) > 5 and (weights[erased] == weights[erased[-1]]).all()


@pytest.mark.parametrize(
    "content", [b'7\nann b\n"a,b"\n', b'\xef\xbb\xbf 7.0 ;\r\n\r\n"ann b",,\r\n"a,b"']
)
def test_a_file_of_ids_may_come_from_a_spreadsheet(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert as_stored(ids_in_file(tmp_path / "ids")) == {"7", "ann b", "a,b"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"7\nann,2026-03-04\n", "line 2 .* is not one id"),
        ("ann\n".encode("utf-16"), "not UTF-8"),
        ("ann\n".encode("utf-16-le"), "line 1 .* UTF-8"),
        (b"\n", "name a user"),
    ],
)
def test_a_file_that_is_not_just_ids_is_refused_without_quoting_it(tmp_path, content, message):
    (tmp_path / "ids").write_bytes(content)
    with pytest.raises(DibError, match=message) as error:
        as_stored(ids_in_file(tmp_path / "ids"))
    assert "ann" not in str(error.value)
