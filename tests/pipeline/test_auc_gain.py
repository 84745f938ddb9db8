import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pipelines.stages.evaluate.auc_gain import auc_gain, paired_scores


def test_the_gain_equals_scikit_learns_and_its_interval_a_bootstrap_over_all_pairs():
    rng, users = np.random.default_rng(0), 200
    user = rng.integers(users, size=2000)
    truth = rng.normal(size=users)[user] + rng.normal(size=len(user))
    label = (truth + rng.normal(size=len(user)) > 1).astype(int)
    score, other = ((truth + rng.normal(0, noise, len(user))).round(1) for noise in (1, 2))

    found = auc_gain(pd.DataFrame({"bucket": user, "label": label, "score": score, "other": other}))
    assert found.value == pytest.approx(roc_auc_score(label, score) - roc_auc_score(label, other))

    # Each pair of a click and a non-click, weighted by how often their users were drawn.
    own, theirs = (np.sign(s[label == 1, None] - s[label == 0]) / 2 for s in (score, other))
    times = rng.multinomial(users, [1 / users] * users, 4000)[:, user]
    clicks, skips = (times[:, label == value].astype(float) for value in (1, 0))
    gains = (clicks @ (own - theirs) * skips).sum(1) / clicks.sum(1) / skips.sum(1)
    interval = np.quantile(gains, [0.025, 0.975]).tolist()
    assert [found.low, found.high] == pytest.approx(interval, abs=0.003)


@pytest.mark.parametrize("labels", [[], [0, 0], [1]])
def test_without_both_labels_there_is_no_gain(labels):
    rows = pd.DataFrame({"label": np.array(labels, int)}).assign(bucket=0, score=0.5, other=0.2)
    assert auc_gain(rows).value is None


def test_scores_are_paired_by_event(spark):
    schema = "event_date string, event_id string, user_id string, label int, score double"
    own = spark.createDataFrame([("d", "a", "u", 1, 0.9), ("d", "b", None, 0, 0.1)], schema)
    other = spark.createDataFrame([("d", "c", "u", 0, 0.3), ("d", "a", "u", 1, 0.4)], schema)
    assert paired_scores(own, other).drop(columns="bucket").values.tolist() == [[1, 0.9, 0.4]]
