"""Backfills against nightly runs, alone and side by side."""

from datetime import timedelta
from unittest.mock import Mock

import pandas as pd
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.runtime.errors import DibError
from pipelines.tools.operations.backfill import backfill
from pipelines.tools.operations.export import export
from pipelines.tools.operations.rollback import rollback
from pipelines.tools.operations.status import status
from tests.integration.watching import contents, polling, start
from tests.pipeline.logs import DAY, click_log, table, versions, write_config

FIRST, *DAYS = (DAY - timedelta(age) for age in (3, 2, 1, 0))


def prepared(folder, until, **train):
    """A file of the log and a snapshot of the items for each day up to `until`."""
    log = click_log(1200)
    for name in ("log", "items"):
        (folder / name).mkdir(exist_ok=True, parents=True)
    for day, rows in log.groupby(log.time.dt.date):
        if day <= until and not (folder / f"log/{day}.csv").exists():
            rows.to_csv(folder / f"log/{day}.csv", index=False)
            items = pd.DataFrame({"item": range(20), "on": day, "shelf": day.day})
            items.assign(shelf=items.item % items.shelf).to_csv(folder / f"items/{day}.csv")
    return write_config(
        folder,
        {"path": "log", "position": "slot", "uniform": "random"},
        dimensions=[{"path": str(folder / "items"), "key": "item", "snapshot_date": "on"}],
        fields={"categorical": ["device", "shelf"], "counter_windows": [2]},
        train={"epochs": 2, **train},
        recommend={"exclude": "clicked"},
        audit={"ignored_fields": ["shelf"]},
    )


def night_by_night(folder, **train):
    for day in DAYS:
        nightly.run(load_config(prepared(folder, day, **train)), day)
    return contents(folder / "warehouse")


@pytest.fixture(scope="module")
def nights(shared_spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    return folder, night_by_night(folder)


@pytest.mark.parametrize("ranges", [[(0, 0), (1, 2)], [(0, 1), (1, 2)]], ids=["apart", "overlap"])
def test_two_backfills_at_once_equal_nightly_runs(nights, tmp_path, ranges):
    folder, expected = nights
    shared = ["backfill", "--conf", folder / "dib.yaml", "--set", f"warehouse={tmp_path}/warehouse"]
    with polling(tmp_path / "warehouse") as seen:
        runs = [
            start(*shared, "--from", DAYS[a], "--to", DAYS[b], log=tmp_path / f"{a}.log")
            for a, b in ranges
        ]
        assert [run.wait() for run in runs] == [0, 0]
    assert contents(tmp_path / "warehouse") == expected
    assert seen and all(days.items() <= expected.items() for days in seen)
    built = table(tmp_path, "runs")
    assert built.run_id.nunique() == 2 and not built.duplicated(["stage", "event_date"]).any()


def test_a_cadence_and_warm_starts_in_a_backfill_equal_nightly_runs(spark, tmp_path):
    expected = night_by_night(tmp_path, every_days=2, warm_start=True)
    models = table(tmp_path, "models", "event_date")
    assert list(models.event_date) == [DAYS[0], DAYS[2]]
    assert models.started_from[1] == models.model_id[0]
    assert len(table(tmp_path, "runs").query("stage == 'features'")) == 4

    config = load_config(tmp_path / "dib.yaml", ["warehouse=other/warehouse"])
    backfill(config, FIRST, DAY, days_per_job=3)
    assert contents(tmp_path / "other/warehouse") == expected
    before = versions(tmp_path / "other")
    backfill(config, FIRST, DAY)
    assert versions(tmp_path / "other") == before


def test_a_day_that_fails_holds_up_no_other(spark, tmp_path):
    log = click_log(600)
    log.loc[log.time.dt.date == FIRST, "click"] = 0
    log.to_csv(tmp_path / "log.csv", index=False)
    fields = {"counter_windows": [], "recent_clicks": 0}
    config = load_config(
        write_config(tmp_path, fields=fields, train={"epochs": 1, "warm_start": True})
    )
    with pytest.raises(DibError, match=r"2026-03-02 failed, and the rest .*nothing to learn"):
        backfill(config, DAYS[0], DAYS[1], "score")
    assert set(table(tmp_path, "predictions").event_date) == {DAYS[1]}


def test_rollbacks_across_days_are_finished_kept_and_undone(spark, tmp_path, monkeypatch):
    def serving():
        found = table(tmp_path, "predictions").groupby("event_date").model_id.first()
        return [models.index(model) for model in found]

    click_log(600).to_csv(tmp_path / "log.csv", index=False)
    fields = {"counter_windows": [], "recent_clicks": 0}
    config = load_config(write_config(tmp_path, fields=fields, recommend={"k": 0}))
    backfill(config, DAYS[0], DAYS[1], "score")
    nightly.run(config, DAY, "train")
    models = list(table(tmp_path, "models", "event_date").model_id)
    rollback(config, DAY)  # as after a failed audit
    assert serving() == [0, 1, 1]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            "pipelines.tools.operations.rollback.build_needed", Mock(side_effect=KeyboardInterrupt)
        )
        rollback(config, DAYS[1])
    rollback(config, DAYS[0])
    assert serving() == [0, 0, 0]
    rollback(config, DAY, models[2])
    assert serving() == [0, 0, 2]
    before = versions(tmp_path)
    backfill(config, DAYS[0], DAY, "score")
    assert versions(tmp_path) == before


def test_a_rollback_follows_an_export_for_the_next_day_and_spares_that_days_scores(spark, tmp_path):
    click_log(600).to_csv(tmp_path / "log.csv", index=False)
    fields = {"counter_windows": [], "recent_clicks": 0}
    train = {"epochs": 1}
    config = load_config(write_config(tmp_path, fields=fields, train=train, recommend={"k": 0}))
    backfill(config, DAYS[0], DAYS[1], "score")
    export(config, DAY)
    assert status(config, DAY, DAY).states["export"][DAY].word == "ok"
    nightly.run(config, DAY, "score")
    first, second, third = table(tmp_path, "models", "event_date").model_id

    rollback(config, DAYS[1])
    served = table(tmp_path, "predictions").groupby("event_date").model_id.first()
    assert list(served) == [first, first, third]
    assert {folder.name for folder in (tmp_path / "warehouse/serving").iterdir()} == {first, second}
    with pytest.raises(DibError, match="was rolled back; undo that first"):
        rollback(config, DAY, second)
