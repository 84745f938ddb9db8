"""Whole runs that each train a model: seeds, audits, rollbacks, upkeep and lists."""

import json
import shutil
from datetime import timedelta

import pandas as pd
import pytest
from deltalake import DeltaTable
from sklearn.metrics import roc_auc_score

from pipelines import nightly
from pipelines.config import load_config
from pipelines.io.locks import Locks
from pipelines.runtime.errors import DibError
from pipelines.stages.recommend import stage as job
from pipelines.stages.train.store import load_encoder, load_model
from tests.pipeline.logs import DAY, click_log, make_config, table, versions, write_config
from tests.pipeline.whole import build, dib, run


def test_the_days_own_labels_change_no_score_and_a_seed_repeats_exactly(built, tmp_path):
    log = click_log().sample(frac=1, random_state=0)
    log.loc[log.time.dt.date == DAY, "click"] ^= 1
    build(tmp_path, log, "recommend")
    flipped, original = run(tmp_path), table(built, "predictions", "event_id")
    assert (flipped.label != original.label).all()
    pd.testing.assert_frame_equal(
        flipped.drop(columns="label"), original.drop(columns="label"), check_exact=True
    )
    lists = (table(folder, "recommendations", "user_id", "rank") for folder in (built, tmp_path))
    pd.testing.assert_frame_equal(*lists, check_exact=True)


def test_a_table_that_was_deleted_is_rebuilt(copy):
    expected = table(copy, "item_stats", "event_date", "item_id")
    shutil.rmtree(copy / "warehouse/item_stats")
    assert dib("stats", copy, "--date", DAY) == 0
    pd.testing.assert_frame_equal(table(copy, "item_stats", "event_date", "item_id"), expected)


def test_only_item_and_label_are_needed(spark, tmp_path):
    click_log(400)[["item", "click"]].to_csv(tmp_path / "log.csv", index=False)
    train = {"backbone": "ncf", "method": "snips", "refit": "all"}
    nightly.run(make_config(tmp_path, {"user": None, "time": None}, train=train), DAY)
    assert len(table(tmp_path, "events")) == 400
    rows = table(tmp_path, "predictions")
    assert 50 < len(rows) < 110
    assert roc_auc_score(rows.item_id.astype(int) % 2 == 0, rows.score) > 0.9


def test_a_bad_day_is_held_back_and_the_reason_is_told(copy, capsys, monkeypatch):
    log = click_log().astype({"item": str})
    today = log.time.dt.date == DAY
    log.loc[today, "price"] *= 1000
    log.loc[today, "item"] = "item-" + log.item
    log.to_csv(copy / "log.csv", index=False)
    before = versions(copy)
    monkeypatch.setenv("DIB_LOG_FORMAT", "json")
    assert dib("run", copy, "--date", DAY) == 1
    last = list(map(json.loads, capsys.readouterr().err.splitlines()))[-1]
    assert last["level"] == "error"
    assert "100% of the values of item_id are new to the model, and 0% is usual" in last["message"]
    assert "price has drifted" in last["message"] and "device" not in last["message"]
    unchanged = ("models", "predictions", "recommendations", "metrics")
    assert [versions(copy)[name] for name in unchanged] == [before[name] for name in unchanged]
    assert dib("status", copy) == 0
    assert "score 2026-03-04: failed, the audit of 2026-03-04 failed" in capsys.readouterr().out


def test_one_rank_equals_two_and_a_rollback_lasts_through_upkeep_and_a_rerun(copy, capsys):
    def output():
        lists = table(copy, "recommendations", "user_id", "rank")
        return pd.concat([table(copy, "predictions", "event_id"), lists])

    original, two = output(), table(copy, "predictions", "event_id")
    assert dib("rollback", copy, "--date", DAY) == 1
    assert "no model was in service before" in capsys.readouterr().err
    one = run(copy, "train.workers=1", republish=True)
    assert list(one.score) == pytest.approx(list(two.score), abs=1e-4)
    assert one.model_id[0] != two.model_id[0]

    assert dib("rollback", copy, "--date", DAY) == 0
    pd.testing.assert_frame_equal(output(), original, check_exact=True)
    before = versions(copy)
    run(copy, "train.workers=1")
    assert "was rolled back" in capsys.readouterr().err
    assert versions(copy) == before

    warehouse = copy / "warehouse"
    for name in ("_exports/dead", "_exports/live", "_checkpoints/old"):
        (warehouse / name).mkdir(parents=True)
        (warehouse / name / "file").touch()
    for name in ("events", "rejected", "item_stats", "position_stats", "metrics", "models"):
        shutil.rmtree(warehouse / name)  # for speed: a vacuum takes seconds
    with Locks(str(warehouse / "_claims")).hold(writes=["_exports/live"]):
        assert dib("maintain", copy, "--keep-hours", 0) == 0
    assert [path.name for path in warehouse.glob("_[ec][xh]*/*")] == ["live"]
    assert len(DeltaTable(warehouse / "runs").file_uris()) == 1
    assert len(DeltaTable(warehouse / "predictions", version=1).to_pyarrow_table()) == len(one)
    pd.testing.assert_frame_equal(output(), original, check_exact=True)


def test_a_model_that_learns_nothing_is_held_back_unless_it_starts_from_the_last(copy, capsys):
    idle = ["learning_rate=1e-9", "embedding_learning_rate=1e-9", "epochs=1", "workers=1"]
    idle = [part for setting in idle for part in ("--set", f"train.{setting}")]
    (model,), tomorrow = table(copy, "models").itertuples(), DAY + timedelta(1)
    days = ["--from", tomorrow, "--to", tomorrow, "--until", "train"]
    assert dib("backfill", copy, *days, *idle, "--set", "train.warm_start=true") == 0
    (warm,) = table(copy, "models").query("event_date == @tomorrow").itertuples()
    assert warm.started_from == model.model_id
    assert warm.validation_auc == pytest.approx(model.validation_auc, abs=0.05)

    assert dib("backfill", copy, "--from", DAY, "--to", DAY, "--until", "score", *idle) == 1
    assert f"{model.model_id}, which is in service, has 0." in capsys.readouterr().err
    assert set(table(copy, "predictions").model_id) == {model.model_id}


def test_lists_for_a_day_with_no_log(spark, tmp_path, monkeypatch, capsys):
    log = click_log(1200).query("click == 1")
    log = log[log.time.dt.date < DAY].astype({"user": str, "item": str})
    log.to_csv(tmp_path / "log.csv", index=False)
    sections = {
        "fields": {"counter_windows": [], "recent_clicks": 0},
        "train": {"method": "pda", "backbone": "mf", "epochs": 3, "side_features": False},
        "recommend": {"k": 4},
    }
    conf = write_config(tmp_path, {"label": True}, **sections)

    def lists(*overrides):
        nightly.run(load_config(conf, overrides), DAY, "recommend", republish=True)
        return table(tmp_path, "recommendations", "user_id", "rank")

    rows = lists()
    assert list(rows["rank"]) == [1, 2, 3, 4] * 30
    assert rows.merge(log, left_on=["user_id", "item_id"], right_on=["user", "item"]).empty
    assert (rows.groupby("user_id").adjusted_score.diff().dropna() <= 0).all()
    stats = table(tmp_path, "item_stats").query("event_date == @DAY").set_index("item_id")
    forecast = stats.popularity_forecast[rows.item_id].to_numpy()
    assert list(rows.adjusted_score) == pytest.approx(list(rows.score * forecast**0.16), rel=1e-5)

    (tmp_path / "offers.csv").write_text("Who;What\n1;2\n1;3\n1;3\n1;new\nstranger;2\n")
    (tmp_path / "hot.csv").write_text("what,heat\n2,10\n3,40\n")
    rows = lists(
        "recommend.candidates={path: offers.csv, user: who, item: what}",
        "recommend.popularity={path: hot.csv, item: what, value: heat}",
        "recommend.popularity_weight=4",
        "recommend.exclude=none",
    )
    assert list(rows.user_id + " " + rows.item_id) == ["1 3", "1 2", "1 new", "stranger 2"]
    assert list(rows.adjusted_score / rows.score) == pytest.approx([1, 0.25**4, 0, 0.25**4])
    (folder,) = table(tmp_path, "models").path
    assert [field.name for field in load_encoder(folder).fields] == ["user_id", "item_id"]

    log[:1].to_csv(tmp_path / "clicked.csv", index=False)
    with pytest.raises(DibError, match="there are no lists for 2026-03-04"):
        lists("recommend.candidates={path: clicked.csv, user: user, item: item}")
    monkeypatch.setattr(job, "MANY_PAIRS", 100)
    assert lists("train.method=dib", "recommend={}").user_id.nunique() == 30
    assert "Scoring 6.0e+02 pairs" in capsys.readouterr().err
    folder = table(tmp_path, "models").query("method == 'dib'").path.item()
    assert load_model(folder).settings.sampled_negatives == 4  # since every row is a click


def test_the_read_out_takes_an_arm_from_the_log_and_a_typo_leaves_no_trace(copy, capsys):
    before = versions(copy)
    assert dib("abtest", copy, "--arm", "devise") == 1
    assert "did you mean 'device'" in capsys.readouterr().err
    assert dib("abtest", copy, "--arm", "Device", "--control", "phone", "--from", DAY) == 0
    rates = table(copy, "events").query("event_date == @DAY").groupby("device").label.mean()
    told = capsys.readouterr().out
    assert f"from phone: {rates.tablet / rates.phone - 1:+.1%}" in told
    assert "30 users are in more than one arm" in told
    assert versions(copy) == before


def test_uniform_rows_of_a_log_with_no_time_are_split_between_the_days(spark, tmp_path):
    click_log(1000).to_csv(tmp_path / "log.csv", index=False)
    roles = {"time": None, "uniform": "random", "uniform_test_share": 0.7}
    nightly.run(make_config(tmp_path, roles), DAY, "ingest")
    events = table(tmp_path, "events")
    is_test = events.event_date == DAY
    assert events.uniform[is_test].all()
    assert is_test[events.uniform].mean() == pytest.approx(0.7, abs=0.1)


def test_a_training_that_diverges_gets_one_line_and_leaves_no_model(copy, capsys):
    before = versions(copy)
    assert (
        dib("backfill", copy, "--from", DAY, "--to", DAY, "--set", "train.learning_rate=1e30") == 1
    )
    assert "not finite" in capsys.readouterr().err.splitlines()[-1]
    assert versions(copy) | {"runs": 0} == before | {"runs": 0}
    assert len(list((copy / "warehouse/model_files").iterdir())) == 1
