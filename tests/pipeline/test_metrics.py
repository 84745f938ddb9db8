import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from pipelines.stages.evaluate.metrics import compute


def oracle(rows):
    users = [user for _, user in rows.groupby("user_id") if user.label.nunique() == 2]
    by_user = [roc_auc_score(user.label, user.score) for user in users]
    logloss = log_loss(rows.label, rows.probability)
    return {
        "rows": len(rows),
        "click_rate": rows.label.mean(),
        "auc": roc_auc_score(rows.label, rows.score),
        "auc_as_shown": roc_auc_score(rows.label, rows.probability),
        "user_auc": np.mean(by_user),
        "gauc": np.average(by_user, weights=[len(user) for user in users]),
        "logloss": logloss,
        "normalised_entropy": logloss / log_loss(rows.label, [rows.label.mean()] * len(rows)),
        "calibration": rows.probability.sum() / rows.label.sum(),
    }


@pytest.mark.parametrize("decimals", [0, 2, 12], ids=["mostly ties", "some ties", "no ties"])
def test_metrics_equal_scikit_learn(spark, decimals):
    rng = np.random.default_rng(decimals)
    chance = rng.uniform(0.01, 0.99, 3000)
    rows = pd.DataFrame(
        {
            "user_id": rng.choice([None, *map(str, range(150))], 3000),
            "label": (rng.random(3000) < chance).astype(int),
            "score": chance.round(decimals),
            "probability": chance * rng.choice([1, 0.5], 3000),
            "uniform": rng.random(3000) < 0.3,
            "event_id": np.arange(3000),
            "model_id": "m",
        }
    )
    slices = {"all": rows, "uniform": rows[rows.uniform]}
    expected = {(s, name): v for s, part in slices.items() for name, v in oracle(part).items()}
    found = compute(spark.createDataFrame(rows).repartition(3))["m"]
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-12)

    users = [user for _, user in rows.groupby("user_id") if user.label.any()]
    by_user = [ndcg_score([user.label], [user.score], k=5) for user in users]
    # scikit-learn averages over the orders of tied rows, where one order is drawn here.
    assert found["all", "ndcg@5"] == pytest.approx(
        np.mean(by_user), abs=10 ** -(1.5 + decimals / 2)
    )


def test_what_one_class_leaves_undefined_is_left_out(spark):
    rows = pd.DataFrame(
        {"user_id": "u", "label": 0, "score": [0.1, 0.2], "probability": 0.5, "uniform": False}
    ).assign(event_id=[1, 2], model_id="m")
    expected = {("all", "rows"): 2, ("all", "click_rate"): 0, ("all", "logloss"): np.log(2)}
    assert compute(spark.createDataFrame(rows))["m"] == pytest.approx(expected)
