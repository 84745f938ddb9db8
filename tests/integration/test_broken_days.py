"""Whole runs on logs with bots and click-logging outages."""

import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.stages.audit.left_out import left_out_days
from pipelines.tools.demo.compare import top_pick, with_truth
from pipelines.tools.demo.simulate import simulate
from pipelines.tools.demo.world import HALF_GOOD
from tests.pipeline import logs
from tests.pipeline.logs import click_log, make_config, table, write_config

WORLD = replace(HALF_GOOD, rows=100_000, days=9)
DAY = WORLD.last_day


def figures(folder):
    config = load_config(folder / "dib.yaml", ["train.workers=1"])
    warehouse = nightly.run(config, DAY, "score").warehouse
    curve = table(folder, "position_stats").query("event_date == @DAY and context.isna()")
    return {
        "ranking": top_pick(with_truth(warehouse.read("predictions"), warehouse, DAY)),
        "probability": table(folder, "predictions").probability.mean(),
        "examination": curve.query("position == 5").examination.item(),
    }


@pytest.fixture(scope="module")
def clean(shared_spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    simulate(shared_spark, WORLD, folder)
    return folder, figures(folder)


def days_of(log):
    return pd.to_datetime(log.time_ms, unit="ms").dt.date


@pytest.mark.parametrize("ages", [(1, 2), (3, 4)], ids=["latest", "earlier"])
def test_a_bot_and_two_days_without_clicks_change_little(clean, tmp_path, ages):
    folder, expected = clean
    shutil.copytree(folder, tmp_path, ignore=lambda *_: ["log", "warehouse"], dirs_exist_ok=True)
    log, outage = pd.read_parquet(folder / "log"), [DAY - timedelta(age) for age in ages]
    slates = log.slate_id[days_of(log) < DAY].unique()
    copied = np.random.default_rng(0).choice(slates, len(slates) // 19, replace=False)
    bot = log[log.slate_id.isin(copied)]
    bot = bot.assign(user_id=10**6, slate_id=bot.slate_id + 10**9, click=np.int32(1))
    log = pd.concat([log, bot], ignore_index=True)
    log.loc[days_of(log).isin(outage), "click"] = 0
    (tmp_path / "log").mkdir()
    log.to_parquet(tmp_path / "log/all.parquet")

    found = figures(tmp_path)
    print(f"clean: {expected}\nbroken: {found}")
    assert found["probability"] == pytest.approx(expected["probability"], rel=0.15)
    assert found["examination"] == pytest.approx(expected["examination"], abs=0.03)
    left_out = table(tmp_path, "runs").query("stage == 'stats' and event_date == @DAY").left_out
    assert all(str(day) in left_out.item() for day in outage)
    gap = expected["ranking"] - found["ranking"]
    if ages == (3, 4) and 0.03 < gap < 0.1:
        pytest.xfail(f"losing a quarter of the window's rows costs {gap:.3f}, and the aim is 0.03")
    assert abs(gap) <= 0.03


def test_left_out_days_count_nowhere(spark, tmp_path, capsys):
    log = click_log(2400)
    first, silent, by_hand, _ = sorted(set(log.time.dt.date))
    log.loc[log.time.dt.date == silent, "click"] = 0
    log.to_csv(tmp_path / "log.csv", index=False)
    config = make_config(tmp_path, {"position": "slot", "exclude_days": [by_hand]})
    warehouse = nightly.run(config, logs.DAY, "train").warehouse
    told = capsys.readouterr().err
    assert f"warning: {silent} is left out of training and calibration: its click rate is 0" in told
    assert list(left_out_days(warehouse.read_days, config, [first, silent, by_hand])) == [
        silent,
        by_hand,
    ]

    nightly.run(config, logs.DAY, "features")
    sound, model = log[log.time.dt.date == first], table(tmp_path, "models").iloc[0]
    assert model.training_rows + model.validation_rows == len(sound)
    for name in ("item_stats", "position_stats"):
        assert table(tmp_path, name).query("event_date == @logs.DAY").impressions.sum() == len(
            sound
        )
    rows = table(tmp_path, "features").query("event_date == @logs.DAY")
    assert list(rows.item_impressions_3d) == list(
        sound.item.value_counts()[rows.item_id.astype(int)]
    )
    clicked = sound.query("click == 1").sort_values("time", ascending=False).astype({"item": str})
    for row in rows[:50].itertuples():
        assert list(row.recent_clicks) == list(clicked.item[clicked.user == int(row.user_id)][:10])


def test_a_sound_model_is_not_held_back_by_one_that_learnt_from_an_outage(spark, tmp_path):
    """The audit's own day is part of the outage, where the broken model has the lower loss."""
    log = click_log(2400)
    log.loc[(log.time >= "2026-03-03") & (log.index % 50 > 0), "click"] = 0
    log.to_csv(tmp_path / "log.csv", index=False)
    conf = write_config(tmp_path, fields={"counter_windows": [], "recent_clicks": 0})
    nightly.run(load_config(conf, ["stats.min_click_share=0"]), logs.DAY, "score")
    assert table(tmp_path, "predictions").probability.mean() < 0.05
    nightly.run(load_config(conf), logs.DAY, "score", republish=True)
    usual = log[log.time < "2026-03-03"].click.mean()
    assert table(tmp_path, "predictions").probability.mean() == pytest.approx(usual, rel=0.15)
