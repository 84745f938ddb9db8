import numpy as np
import pytest

from pipelines.runtime.errors import DibError
from pipelines.tools.demo.compare import run_demo, top_pick
from pipelines.tools.demo.world import World


def test_the_simulated_log_is_biased_as_it_says():
    world = World(rows=400_000, days=1)
    yesterday = np.zeros(world.item_count)
    yesterday[0] = 10**4
    log = world.impressions(0, 0, yesterday).to_pandas()
    by_slot = log.groupby("slot")[["click", "relevance"]].mean()
    assert list(by_slot.click) == pytest.approx(list(by_slot.relevance / by_slot.index), abs=0.03)
    shown = log.assign(boosted=log.item_id == 0).groupby("is_uniform").boosted.mean()
    assert shown[False] > 2 * shown[True]


def test_the_herd_raises_clicks_and_not_relevance():
    yesterday = np.arange(World(rows=400_000).item_count) % 2 * 50
    alone, herded = (
        World(rows=400_000, days=1, conformity=c).impressions(0, 0, yesterday).to_pandas()
        for c in (0, 0.5)
    )
    assert herded.relevance.equals(alone.relevance)
    gain = (herded.click - alone.click).groupby(alone.item_id % 2).mean()
    assert gain[0] < -0.03 and gain[1] > 0.03


def test_top_pick_runs_from_random_to_best(spark):
    rows = [(1, 0.9, 0.1), (1, 0.5, 0.9), (1, 0.1, 0.2), (2, 0.8, 0.9), (2, 0.2, 0.1)]
    judged = spark.createDataFrame(rows, "slate_id int, relevance double, score double")
    assert top_pick(judged) == pytest.approx((0.65 - 0.5) / (0.85 - 0.5))


def test_the_demo_leaves_other_folders_alone(tmp_path):
    (tmp_path / "log").touch()
    with pytest.raises(DibError, match="holds other files"):
        run_demo(tmp_path, rows=10_000, seed=0)
