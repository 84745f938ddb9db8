"""A whole run on a log whose clicks come apart from it."""

import pandas as pd
import pytest

from pipelines import nightly
from tests.pipeline.logs import DAY, click_log, make_config, table


def test_clicks_that_come_during_the_day_change_none_of_its_scores(spark, tmp_path):
    log = click_log(800)
    clicks = log[log.click == 1].assign(time=lambda rows: rows.time + pd.Timedelta(hours=5))
    roles = {"label": None, "position": "slot", "clicks": {"path": "clicks.csv", "window_hours": 6}}
    config = make_config(tmp_path, roles, train={"epochs": 2})
    log.drop(columns="click").to_csv(tmp_path / "log.csv", index=False)
    scores, yesterdays_clicks = [], []
    for arrived in (clicks[clicks.time.dt.date < DAY], clicks):
        arrived.to_csv(tmp_path / "clicks.csv", index=False)
        nightly.run(config, DAY, "score", republish=True)
        scores.append(list(table(tmp_path, "predictions", "event_id").score))
        yesterdays_clicks.append(table(tmp_path, "events").query("event_date < @DAY").label.sum())
    assert yesterdays_clicks[0] < yesterdays_clicks[1]
    assert scores[0] == scores[1]
    models = table(tmp_path, "models")  # the second saw no overwritten row
    settled = sum(log.time <= log.time[clicks.index[clicks.time.dt.date < DAY]].max())
    assert list(models.training_rows + models.validation_rows) == [settled] * 2


@pytest.mark.parametrize(("delay", "delivery"), [(5, 0), (0, 5)], ids=["slow", "delivered late"])
def test_clicks_that_are_still_to_come_do_not_lower_the_probability(
    spark, tmp_path, delay, delivery
):
    """In hours. Each row has its own user, so that a click fits only one impression."""
    log = click_log(16_000).assign(user=lambda rows: rows.index)
    clicks = log[log.click == 1].assign(time=lambda rows: rows.time + pd.Timedelta(hours=delay))
    is_known = clicks.time < pd.Timestamp(DAY) - pd.Timedelta(hours=delivery)
    clicks[is_known].to_csv(tmp_path / "clicks.csv", index=False)
    log.drop(columns="click").to_csv(tmp_path / "log.csv", index=False)
    roles = {"label": None, "position": "slot", "clicks": {"path": "clicks.csv"}}
    nightly.run(make_config(tmp_path, roles), DAY, "score")
    rows = table(tmp_path, "predictions")
    print(rows.probability.mean(), log.click.mean())
    assert rows.probability.mean() == pytest.approx(log.click.mean(), rel=0.06)
    evening = rows.probability[rows.event_time.dt.hour >= 19]
    assert evening.mean() == pytest.approx(log.click.mean(), rel=0.1)
