"""What was served stays, and is what is judged."""

import pandas as pd
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.runtime.errors import DibError
from pipelines.tools.operations.backfill import backfill
from tests.pipeline.logs import DAY, click_log, table, versions, write_config

FIELDS = {"categorical": ["device"], "counter_windows": [], "recent_clicks": 0}


def test_lists_stay_through_late_data_and_new_settings_until_a_backfill(spark, tmp_path, capsys):
    log = click_log(1600).sort_values("time")
    clicks = log[log.click == 1].assign(time=lambda rows: rows.time + pd.Timedelta(hours=5))
    roles = {"label": None, "clicks": {"path": "clicks.csv"}}
    conf = write_config(tmp_path, roles, fields=FIELDS, train={"epochs": 1})

    def run(hours, *overrides, until="evaluate"):
        """So many hours after DAY began."""
        now = pd.Timestamp(DAY) + pd.Timedelta(hours=hours)
        log[log.time < now].drop(columns="click").to_csv(tmp_path / "log.csv", index=False)
        clicks[clicks.time < now].to_csv(tmp_path / "clicks.csv", index=False)
        nightly.run(load_config(conf, overrides), DAY, until)

    def click_rate():
        return table(tmp_path, "metrics").query("slice == 'all' and metric == 'click_rate'").value

    run(0, until="recommend")
    served, (model,) = versions(tmp_path), table(tmp_path, "models").model_id
    run(18, "train.seed=1", "recommend.k=3", "fields.categorical=[]")
    assert "stays as it was published" in (told := capsys.readouterr().err)
    assert "reads device, which the config no longer has" in told
    early, early_rate = table(tmp_path, "predictions").set_index("event_id"), click_rate().item()

    run(48)
    today = log[log.time.dt.date == DAY]
    whole = table(tmp_path, "predictions").set_index("event_id")
    assert len(early) < len(whole) == len(today) and set(whole.model_id) == {model}
    assert whole.score[early.index].equals(early.score)
    labels = table(tmp_path, "events").query("event_date == @DAY").label
    assert early_rate < click_rate().item() == pytest.approx(labels.mean())
    metrics = table(tmp_path, "metrics")
    assert set(metrics.model_id) == {model} and "coverage" in set(metrics.metric)
    before = versions(tmp_path)
    assert [before[name] for name in ("models", "recommendations")] == [
        served[name] for name in ("models", "recommendations")
    ]
    nightly.run(config := load_config(conf), DAY)
    assert versions(tmp_path) == before

    backfill(config, DAY, DAY, "score")
    with pytest.raises(DibError, match=f"and `recommendations` by model {model}"):
        nightly.run(config, DAY)
    backfill(config, DAY, DAY, "recommend")
    models = {
        *table(tmp_path, "recommendations").model_id,
        *table(tmp_path, "predictions").model_id,
    }
    assert len(models) == 1 and model not in models


def test_a_backfill_that_fails_its_audit_leaves_the_day_published(spark, tmp_path):
    click_log(1600).to_csv(tmp_path / "log.csv", index=False)
    conf = write_config(tmp_path, {"position": "slot"}, fields=FIELDS, train={"epochs": 3})
    nightly.run(load_config(conf), DAY, "score")
    idle = load_config(conf, ["train.learning_rate=1e-9", "train.embedding_learning_rate=1e-9"])
    with pytest.raises(DibError, match="max_logloss_rise"):
        backfill(idle, DAY, DAY, "score")
    before = versions(tmp_path)
    nightly.run(idle, DAY, "score")
    assert versions(tmp_path) == before
