"""Exports of every kind of field, backbone and score."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from dib import Project
from dib_serving.scorer import Scorer
from pipelines.stages.export.onnx_model import write_onnx
from tests.model.cases import random_batch, trained
from tests.pipeline.logs import DAY, click_log, table, write_config
from tests.pipeline.whole import LOG, as_requests


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "rdib", "structure": "stacked", "cross_layers": 2},
        {"method": "dice", "cross_rank": None, "cross_layers": 2},
        {"method": "bpr_time", "backbone": "mf"},
        {"method": "cause", "backbone": "ncf"},
        {"method": "doubly_robust", "backbone": "mf"},
        {"method": "most_pop"},
        {"method": "most_recent"},
    ],
    ids=lambda settings: settings["method"],
)
def test_onnx_gives_the_models_scores(tmp_path, settings):
    model, _ = trained(rows=300, epochs=1, **settings)
    write_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (1, 50):
        batch = random_batch(rows, seed=5)
        batch.period.zero_()
        feed = {given.name: getattr(batch, given.name).numpy() for given in session.get_inputs()}
        np.testing.assert_allclose(session.run(None, feed)[0], model.predict(batch)[0], rtol=1e-5)


def test_serving_computes_what_training_did_for_every_kind_of_field(spark, tmp_path):
    log = click_log().assign(is_new=lambda rows: rows.price > 1)
    today = log.index[log.time.dt.date == DAY]
    # An item that only its dimension knows, and a user and an item that nothing does.
    log.loc[today[:3], "item"], log.loc[today[3:6], "user"] = [20, 20, 21], 99
    log.to_csv(tmp_path / "log.csv", index=False)
    pd.DataFrame({"item": range(21), "maker": np.arange(21) % 3}).to_csv(tmp_path / "items.csv")
    (tmp_path / "makers.csv").write_text("maker,country\n0,SE\n1,NA\n")
    (tmp_path / "devices.csv").write_text("device,inches\nphone,6.1\ntablet,11\n")
    fields = {
        "categorical": ["country", "is_new"],
        "numeric": ["price", "inches"],
        "multi": ["tags"],
        "crosses": [["device", "maker"], ["inches", "hour_of_day"], ["is_new", "device"]],
        "time": ["hour_of_day", "day_of_week"],
        "counters": [["user", "maker"], ["item", "device"], "maker", "hour_of_day"],
        "counter_windows": [2],
    }
    dimensions = [{"path": f"{key}s.csv", "key": key} for key in ("item", "maker", "device")]
    project = Project(write_config(tmp_path, LOG, fields=fields, dimensions=dimensions))
    project.run(DAY)
    scorer = Scorer(project.export(DAY, tmp_path / "out"))
    keys = ("item", "user", "device", "user_x_maker", "item_x_device", "hour_of_day")
    assert set(scorer.manifest["tables"]) == {f"{key}_features" for key in keys}
    rows = as_requests(tmp_path, log.assign(hour_of_day=log.time.dt.hour.astype(str)), scorer)
    expected = table(tmp_path, "predictions", "event_time").score
    assert list(scorer.score(rows)) == pytest.approx(list(expected), abs=1e-5)
