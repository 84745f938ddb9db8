"""The whole run, on two Horovod ranks."""

import json
import shutil

import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from pipelines.io.names import EVENT_COLUMNS
from pipelines.io.warehouse import FORMAT_KEY, Warehouse
from pipelines.runtime.errors import DibError
from pipelines.stages import SUMMARIES
from pipelines.stages.train.device import task_device
from pipelines.stages.train.store import load_part
from tests.pipeline.logs import DAY, table, versions
from tests.pipeline.whole import dib


def test_the_tables_hold_what_they_promise(built):
    events = table(built, "events", "event_id").query("event_date == @DAY").reset_index()
    predictions = table(built, "predictions", "event_id")
    pd.testing.assert_frame_equal(predictions[list(EVENT_COLUMNS)], events[list(EVENT_COLUMNS)])

    (model,) = table(built, "models").itertuples()
    assert set(predictions.model_id) == {model.model_id}
    assert json.loads(model.table_versions) == {"features": 0, "item_stats": 0, "position_stats": 0}
    assert "not-for-tables" not in model.config
    earlier = table(built, "events").query("event_date < @DAY")  # uniform rows included
    assert model.training_rows + model.validation_rows == len(earlier)
    assert model.validation_rows == (earlier.event_date == earlier.event_date.max()).sum()

    metrics = table(built, "metrics").set_index(["slice", "metric"]).value
    uniform = predictions.query("uniform")
    assert metrics["uniform", "auc"] == pytest.approx(roc_auc_score(uniform.label, uniform.score))
    runs = table(built, "runs")
    assert set(runs.stage) == set(SUMMARIES) - {"export", "outcomes"}
    assert set(runs.status) == {"succeeded"}
    assert not any((built / "warehouse/_exports").iterdir())


def test_score_follows_liking_and_probability_follows_position_too(built):
    rows = table(built, "predictions")
    assert roc_auc_score(rows.item_id.astype(int) % 2 == 0, rows.score) > 0.99
    by_slot = rows.groupby("position")[["score", "probability", "label"]].mean()
    assert by_slot.score.max() / by_slot.score.min() < 1.2
    assert list(by_slot.probability) == pytest.approx(list(by_slot.label), abs=0.07)


def test_lists_hold_what_is_liked_and_was_not_clicked_though_it_was_shown(built):
    lists, events = table(built, "recommendations", "user_id", "rank"), table(built, "events")
    clicked = events.query("label == 1 and event_date < @DAY")
    assert len(lists) == 30 * 20 - len(clicked.groupby(["user_id", "item_id"]))
    is_liked = lists.item_id.astype(int) % 2 == 0
    assert (is_liked.astype(int).groupby(lists.user_id).diff() > 0).mean() < 0.02
    assert list(lists.adjusted_score) == list(lists.score)


def test_a_second_run_writes_nothing(built):
    before = versions(built)
    assert dib("run", built, "--date", DAY) == 0
    assert versions(built) == before


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no CUDA device")
def test_a_missing_gpu_is_named():
    with pytest.raises(DibError, match="finds no GPU"):
        task_device("cuda")


@pytest.fixture(scope="module")
def failing(built, tmp_path_factory):
    """A copy, since failures are recorded. Its day is not published, so new settings train."""
    copy = shutil.copytree(built, tmp_path_factory.mktemp("failing") / "copy")
    for name in ("predictions", "recommendations"):
        shutil.rmtree(copy / "warehouse" / name)
    return copy


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "log.path=missing.csv"], "log.path: no file"),
        (["--set", "log.item=items"], "did you mean 'item'"),
        (["--set", "fields.numeric=[prise]"], "did you mean 'price'"),
        (["--set", "train.workers=3"], "train.workers is 3, but Spark (local[2]) has 2"),
        (["--date", "2026-03-09"], "the log covers 2026-03-01 to 2026-03-04"),
        (["--date", "2026-03-01"], "nothing to train on"),
        (["--set", "recommend.popularity={path: log.csv, item: a, value: b}"], "has no effect"),
    ],
)
def test_a_failure_gets_one_line_and_harms_no_table(failing, capsys, arguments, message):
    before, model_files = versions(failing), sorted((failing / "warehouse/model_files").iterdir())
    assert dib("run", failing, "--date", DAY, *arguments) == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert versions(failing) | {"runs": 0} == before | {"runs": 0}
    assert sorted((failing / "warehouse/model_files").iterdir()) == model_files


def test_newer_formats_are_refused_by_name(spark, tmp_path):
    frame = spark.createDataFrame([(DAY,)], "event_date date").withMetadata(
        "event_date", {FORMAT_KEY: 99}
    )
    frame.write.format("delta").save(str(tmp_path / "events"))
    with pytest.raises(DibError, match="table events has format 99"):
        Warehouse(lambda: spark, str(tmp_path)).append("events", frame)
    (tmp_path / "model.json").write_text('{"format": 99}')
    with pytest.raises(DibError, match="has format 99"):
        load_part(str(tmp_path), "model")
