"""The inputs of top-K lists, and their metrics."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from pipelines.runtime.errors import DibError
from pipelines.stages.evaluate.catalogue import judge_lists
from pipelines.stages.recommend.candidates import read_candidates, read_popularity
from pipelines.stages.recommend.settings import Candidates, Popularity


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item,heat\n", "has no rows"),
        ("item,heat\na,1\n,2\n", "incomplete row"),
        ("item,heat\na,-1\n", "'-1' is not clearly a number of 0 or more"),
        ("item,heat\na,1\na,2\n", "disagree for item a"),
    ],
)
def test_a_bad_popularity_table_is_refused(spark, tmp_path, content, message):
    (tmp_path / "hot.csv").write_text(content)
    with pytest.raises(DibError, match=message):
        read_popularity(
            spark, Popularity(path=str(tmp_path / "hot.csv"), item="item", value="heat")
        )


def test_candidates_that_lack_their_column_are_refused(spark, tmp_path):
    (tmp_path / "offers.csv").write_text("items\na\n")
    with pytest.raises(DibError, match="has no column"):
        read_candidates(
            spark, Candidates(path=str(tmp_path / "offers.csv"), item="item"), str(tmp_path)
        )


def test_the_metrics_of_lists_equal_their_definitions(spark, tmp_path):
    rng, users, items = np.random.default_rng(0), 25, 40

    def events(count):
        drawn = {
            "user_id": users * rng.random(count) ** 2,
            "item_id": items * rng.random(count) ** 2,
        }
        rows = pd.DataFrame(drawn).astype(int)
        return rows.assign(label=rng.integers(2, size=count), uniform=rng.random(count) < 0.3)

    window, today, score = (
        events(3000),
        events(200),
        rng.random((users, items)) - np.arange(items) / 30,
    )
    top = np.argsort(-score)[:, :7]
    lists = pd.DataFrame(
        [("m", user, rank + 1, item) for (user, rank), item in np.ndenumerate(top)],
        columns=["model_id", "user_id", "rank", "item_id"],
    )
    found = judge_lists(*map(spark.createDataFrame, (lists, today, window)), 7, str(tmp_path))["m"]

    clicks, activity = np.bincount(window.item_id, window.label), np.bincount(window.user_id)
    group = np.array([clicks[clicks > n].sum() * 10 // clicks.sum() + 1 for n in clicks])
    is_active = np.array([activity[activity > n].sum() * 3 < activity.sum() for n in activity])
    slices = {
        "all": today,
        "uniform": today[today.uniform],
        "activity_1": today[is_active[today.user_id]],
        "popularity_10": today[group[today.item_id] == 10],
    }
    for name, rows in slices.items():
        liked = np.zeros((users, items))
        liked[tuple(rows.query("label == 1")[["user_id", "item_id"]].to_numpy().T)] = 1
        kept = liked.any(1)
        for k in (5, 7):
            hits = np.take_along_axis(liked, top[:, :k], 1).sum(1)[kept]
            expected = {
                "ndcg": ndcg_score(liked[kept], score[kept], k=k),
                "precision": hits.mean() / k,
                "recall": (hits / liked.sum(1)[kept]).mean(),
                "hit_rate": (hits > 0).mean(),
            }
            assert {m: found[name, f"catalogue_{m}@{k}"] for m in expected} == pytest.approx(
                expected
            )

    times = np.bincount(top.ravel(), minlength=items)
    gini = np.abs(times[:, None] - times).mean() / 2 / times.mean()
    assert (found["all", "gini"], found["all", "coverage"]) == pytest.approx(
        (gini, (times > 0).mean())
    )
    assert found["activity_1", "coverage"] == len(np.unique(top[is_active])) / items
    for number in np.unique(group).astype(int):
        own, name = times[group == number], f"popularity_{number}"
        assert found[name, "recommendation_ratio"] == pytest.approx(own.sum() / times.sum())
        assert found[name, "coverage"] == (own > 0).mean()
