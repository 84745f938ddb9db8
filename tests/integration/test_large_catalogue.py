"""The recommend stage with retrieval, against the same stage scoring every item."""

import numpy as np

from pipelines import nightly
from pipelines.stages.recommend import lists
from tests.integration.conftest import TINY
from tests.pipeline.logs import DAY, click_log, make_config, table


def test_retrieved_lists_hold_the_exact_ones(spark, tmp_path, monkeypatch, capsys):
    log, rng = click_log(60_000), np.random.default_rng(0)
    log["user"] = rng.integers(2500, size=len(log))
    log["item"] += 20 * rng.integers(300, size=len(log))
    log.to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.setattr(lists, "LEAST_PAIRS", 0)

    found = []
    for recall in (0.95, 1):
        config = make_config(tmp_path, **TINY | {"recommend": {"min_recall": recall}})
        nightly.run(config, DAY, "recommend", republish=True)
        assert ("Retrieval finds" in capsys.readouterr().err) == (recall < 1)
        found.append(table(tmp_path, "recommendations"))
    retrieved, exact = found
    assert len(retrieved) == len(exact) == 2500 * 20
    assert len(retrieved.merge(exact, on=["user_id", "item_id"])) >= 0.95 * len(exact)
