"""A backfill, late clicks and a search, on one small log."""

from datetime import timedelta

import pandas as pd
import pytest

from pipelines.config import load_config
from tests.pipeline.logs import DAY, click_log, table, versions, write_config
from tests.pipeline.whole import dib

YESTERDAY = DAY - timedelta(1)
LOG = click_log(240).assign(user=lambda rows: rows.index)  # so that a click fits one impression
CLICKS = LOG[LOG.click == 1].assign(time=lambda rows: rows.time + pd.Timedelta(minutes=1))
IS_LATE = (CLICKS.time.dt.date == DAY) & (CLICKS.index % 2 == 0)


@pytest.fixture(scope="module")
def backfilled(shared_spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("backfilled")
    LOG.drop(columns="click").to_csv(folder / "log.csv", index=False)
    CLICKS[~IS_LATE].to_csv(folder / "clicks.csv", index=False)
    write_config(
        folder,
        {"label": None, "clicks": {"path": "clicks.csv"}},
        fields={"counter_windows": [], "recent_clicks": 0},
        train={"epochs": 1, "full_every_days": 7},
        recommend={"k": 0},
    )
    assert dib("backfill", folder, "--from", YESTERDAY, "--to", DAY, "--until", "score") == 0
    return folder


def test_a_backfill_scores_each_day_with_its_own_model_and_a_second_writes_nothing(backfilled):
    served = table(backfilled, "predictions").groupby("event_date").model_id.agg(set)
    models = table(backfilled, "models").groupby("event_date").model_id.agg(set)
    assert list(served.index) == [YESTERDAY, DAY] and served.equals(models)
    before = versions(backfilled)
    assert dib("backfill", backfilled, "--from", YESTERDAY, "--to", DAY, "--until", "score") == 0
    assert versions(backfilled) == before


def test_the_second_night_continues_the_first_on_the_rows_that_it_had_not_learned(backfilled):
    first, second = table(backfilled, "models", "event_date").itertuples()
    assert (first.continued, second.continued, second.started_from) == (False, True, first.model_id)
    # A row waits until its click has had a minute to come, and then it is learned once.
    last_click = CLICKS.time[CLICKS.time.dt.date < DAY].max()
    settled = (LOG.time <= last_click - pd.Timedelta(minutes=1)).sum()
    assert first.training_rows + first.validation_rows + second.training_rows == settled


def test_a_search_writes_its_best_trial_into_a_config(backfilled):
    before, out = versions(backfilled), backfilled / "tuned.yaml"
    assert dib("tune", backfilled, "--date", DAY, "--trials", 2, "--out", out) == 0
    first, second = table(backfilled, "trials", "number").validation_logloss
    is_changed = load_config(out).train != load_config(backfilled / "dib.yaml").train
    assert is_changed == (second < first)
    assert versions(backfilled) == before | {"trials": 1}


def test_late_clicks_change_the_labels_of_a_published_day_and_none_of_its_scores(backfilled):
    before = table(backfilled, "predictions", "event_id")
    CLICKS.to_csv(backfilled / "clicks.csv", index=False)
    assert dib("score", backfilled, "--date", DAY) == 0
    after = table(backfilled, "predictions", "event_id")
    assert after.label.sum() - before.label.sum() == IS_LATE.sum() > 0
    assert after[["score", "model_id"]].equals(before[["score", "model_id"]])
