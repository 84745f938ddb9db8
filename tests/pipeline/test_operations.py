"""Backfills, status, audits, rollbacks and upkeep, on copies of one built warehouse."""

import json
import shutil
from datetime import timedelta

import pandas as pd
import pytest
from deltalake import DeltaTable

from dib import Project
from pipelines.claims import Claims
from pipelines.config import load_config
from pipelines.errors import DibError
from pipelines.ledger import FAILED, Ledger
from pipelines.operations.status import status
from pipelines.stage import day_claims
from pipelines.tables import Warehouse
from tests.pipeline.logs import DAY, click_log, table, versions
from tests.pipeline.whole import dib, run

YESTERDAY = DAY - timedelta(1)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_status_and_a_dry_run_say_what_is_stale_and_why_and_write_nothing(copy, capsys):
    late = click_log(1, seed=1).assign(time="2026-03-02 12:00:00")
    late.to_csv(copy / "log.csv", index=False, header=False, mode="a")
    before = files(copy)
    assert dib("backfill", copy, "--from", YESTERDAY, "--to", DAY, "--dry-run") == 0
    plan = capsys.readouterr().out
    assert "ingest 2026-03-02: stale, the log's rows changed" in plan
    assert "stats 2026-03-03 to 2026-03-04: stale, ingest changed on 2026-03-02" in plan
    assert "train 2026-03-03: missing" in plan and "2026-03-01" not in plan
    assert files(copy) == before

    with Claims(str(copy / "warehouse/_claims")).hold(writes=day_claims({"train": [YESTERDAY]})):
        found = status(load_config(copy / "dib.yaml", ["recommend.k=5"]), None, None)
    words = [state.word for _, state in sorted(found.states["train"].items())]
    assert words == ["missing", "running", "stale"]
    assert found.states["recommend"][DAY].why.startswith("the `recommend` settings")
    assert found.models[DAY] == table(copy, "models").model_id[0]


def test_runs_of_a_released_dib_are_read_and_added_to(spark, copy):
    warehouse = Warehouse(spark, str(copy / "warehouse"))
    earlier = warehouse.read("runs").drop("basis", "model_id").localCheckpoint()
    earlier.write.save(warehouse.path("runs"), "delta", "overwrite", overwriteSchema="true")
    Ledger(warehouse).mark("score", [YESTERDAY], FAILED, error="an example")
    ledger = Ledger(warehouse)
    assert ledger.serving()[DAY].model_id == table(copy, "models").model_id[0]
    assert ledger.errors["score", YESTERDAY] == "an example"


def test_a_published_day_stays_under_new_settings(built, capsys):
    before = versions(built)
    assert dib("run", built, "--date", DAY, "--set", "train.seed=1", "--set", "recommend.k=2") == 0
    assert "warning: 2026-03-04 stays as it was published" in capsys.readouterr().err
    assert versions(built) == before


def test_a_notebooks_session_keeps_its_settings(spark, built):
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    spark.conf.unset("spark.sql.ansi.enabled")
    before, project = spark.conf.getAll, Project(built / "dib.yaml")
    assert project.table("models").count() == 1
    with pytest.raises(DibError, match="has no table"):
        project.table("modles")
    assert spark.conf.getAll == before and spark.conf.get("spark.sql.ansi.enabled") == "true"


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
    with Claims(str(warehouse / "_claims")).hold(writes=["_exports/live"]):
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
