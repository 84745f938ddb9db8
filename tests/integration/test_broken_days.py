"""A log with a bot and a click-logging outage, against the same log without them."""

import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from pipelines import nightly
from pipelines.config import load_config
from pipelines.demo.compare import top_pick, with_truth
from pipelines.demo.simulate import simulate
from pipelines.demo.world import HALF_GOOD
from tests.pipeline.logs import table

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
    assert found["ranking"] == pytest.approx(expected["ranking"], abs=0.03)
    assert found["probability"] == pytest.approx(expected["probability"], rel=0.15)
    assert found["examination"] == pytest.approx(expected["examination"], abs=0.03)
    left_out = table(tmp_path, "runs").query("stage == 'stats' and event_date == @DAY").left_out
    assert all(str(day) in left_out.item() for day in outage)
