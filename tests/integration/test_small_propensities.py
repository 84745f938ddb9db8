"""Logged propensities as small as a large catalogue makes them."""

import numpy as np
import pytest

from pipelines import nightly
from tests.pipeline.logs import DAY, click_log, make_config, table


@pytest.mark.parametrize("method", ["ips", "snips"])
def test_rows_count_by_their_propensities_though_all_are_below_the_floor(spark, tmp_path, method):
    """Nine rows in ten are of the favoured tenth of all pairs, which is clicked far more."""
    log, rng = click_log(8000), np.random.default_rng(1)
    is_favoured = rng.random(len(log)) < 0.9
    log["chance"] = np.where(is_favoured, 8.1e-3, 1e-4)
    log["click"] = (rng.random(len(log)) < np.where(is_favoured, 0.6, 0.1)).astype(int)
    log.to_csv(tmp_path / "log.csv", index=False)
    fields = {"counter_windows": [], "recent_clicks": 0, "time": []}
    config = make_config(
        tmp_path, {"propensity": "chance"}, fields=fields, train={"method": method}
    )
    nightly.run(config, DAY, "score")
    assert table(tmp_path, "predictions").score.mean() == pytest.approx(0.15, abs=0.1)
