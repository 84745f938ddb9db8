"""Off-policy estimates, position-corrected metrics and the A/B read-out."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from obp import ope
from pyspark.sql import functions as F
from scipy.stats import binomtest

from pipelines.runtime.errors import DibError
from pipelines.stages.evaluate.bootstrap import estimate, resampled
from pipelines.stages.evaluate.corrected import corrected_ranking
from pipelines.stages.evaluate.estimators import off_policy
from pipelines.stages.evaluate.off_policy import estimate_list_lift
from pipelines.tools.experiments.abtest import read_out
from tests.pipeline.logs import DAY

OPEN_BANDIT = Path(__file__).parents[3] / "shared/data/open_bandit"


def events(spark, rows):
    keyed = rows.assign(event_date=DAY, event_id=np.arange(len(rows)).astype(str))
    return spark.createDataFrame(keyed).repartition(2)


def by_obp(rows, policy, expected):
    given = {
        "reward": rows.label.to_numpy(),
        "action": rows.item_id.to_numpy(),
        "position": rows.position.to_numpy() - 1,
        "pscore": rows.propensity.to_numpy(),
        "action_dist": policy,
        "estimated_rewards_by_reg_model": expected,
    }
    estimators = {
        "ips": ope.InverseProbabilityWeighting(),
        "snips": ope.SelfNormalizedInverseProbabilityWeighting(),
        "direct": ope.DirectMethod(),
        "doubly_robust": ope.DoublyRobust(),
    }
    return {name: one.estimate_policy_value(**given) for name, one in estimators.items()}


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="needs the Open Bandit sample")
@pytest.mark.parametrize("logger", ["bts", "random"])
def test_the_estimators_equal_obp_on_open_bandit(spark, logger):
    log = pd.read_csv(OPEN_BANDIT / logger / "all.csv")
    rows = log[["item_id", "position"]].assign(label=log.click, propensity=log.propensity_score)
    rng, cell = np.random.default_rng(0), (rows.index, rows.item_id, rows.position - 1)
    policy = rng.dirichlet(np.ones(80), (len(rows), 3)).transpose(0, 2, 1)
    expected = rng.random(policy.shape) / 50
    rows = rows.assign(
        user_id=log.user_feature_0,
        weight=policy[cell] / rows.propensity,
        expected=expected[cell],
        target=(policy * expected).sum(1)[cell[0], cell[2]],
    )
    found = off_policy(events(spark, rows), np.inf, F.lit(1), F.col("label")).iloc[0]
    theirs = by_obp(rows, policy, expected)
    assert dict(found[list(theirs)]) == pytest.approx(theirs, abs=1e-9)


@pytest.fixture(scope="module")
def bandit():
    """300 users, who are shown 12 items by chances that ignore them, and whose lists have 4."""
    rng, count = np.random.default_rng(0), 9000
    liking, chance = rng.beta(2, 2, (300, 12)), np.arange(2, 14) / 90
    rows = pd.DataFrame(
        {
            "user_id": rng.integers(300, size=count),
            "item_id": rng.choice(12, count, p=chance),
            "position": rng.integers(1, 4, count),
        }
    )
    rows["seen"], rows["score"] = 1 / rows.position, liking[rows.user_id, rows.item_id]
    rows["label"] = (rng.random(count) < rows.score * rows.seen).astype(int)
    rows["propensity"], rows["uniform"] = chance[rows.item_id], False
    top = np.argsort(-liking)[:, :4]
    lists = pd.DataFrame({"user_id": np.arange(300).repeat(4), "item_id": top.ravel()})
    return rows, lists.assign(score=liking[lists.user_id, lists.item_id]), liking


@pytest.fixture
def estimates(spark, tmp_path):
    def of(rows, lists):
        rows, lists = (frame.astype({"user_id": str}) for frame in (rows, lists))
        lists = spark.createDataFrame(lists)
        return estimate_list_lift(events(spark, rows), lists, "user_id", str(tmp_path))

    return of


def test_lists_are_judged_as_obp_judges_that_policy(estimates, bandit):
    rows, lists, liking = bandit
    listed = np.zeros(liking.shape)
    listed[lists.user_id, lists.item_id] = 1 / 4
    scale = rows.label.sum() / (rows.seen @ rows.score)
    expected = scale * liking[rows.user_id][..., None] / [1, 2, 3]
    theirs = by_obp(rows, listed[rows.user_id][..., None].repeat(3, 2), expected)
    found = estimates(rows, lists)
    assert {name: found[name].value for name in theirs} == pytest.approx(theirs, abs=1e-9)
    assert found["ips"].note == "logged propensities"
    weight = listed[rows.user_id, rows.item_id] / rows.propensity
    assert found["effective_rows"].value == pytest.approx(weight.sum() ** 2 / (weight @ weight))


def test_only_rows_with_a_known_chance_judge_the_lists(estimates, bandit):
    rows, lists, _ = bandit
    truth = (rows.user_id.map(lists.groupby("user_id").score.mean()) * rows.seen).mean()
    some = estimates(rows.assign(propensity=rows.propensity[:6000]), lists)
    assert some["snips"].note == "logged propensities, which 6,000 of 9,000 rows have"
    unlogged = rows.assign(propensity=np.nan)
    random = estimates(unlogged.assign(uniform=rows.index < 6000), lists)
    for found in (some, random):
        for name in ("ips", "snips", "doubly_robust"):
            assert truth - 0.06 < found[name].low < truth < found[name].high < truth + 0.06
        assert found["lift"].low > 0.2
    assert random["click_rate"].value == pytest.approx(rows.label[6000:].mean(), abs=0.005)
    guessed = estimates(unlogged, lists)["lift"]
    assert guessed.value is None and "log.propensity" in guessed.note


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[:200], "effective rows"),
        (lambda rows: rows[rows.item_id > 5], "average 0.5"),
    ],
    ids=["few rows", "items never shown"],
)
def test_poor_overlap_is_said_in_place_of_a_number(estimates, bandit, change, cause):
    rows, lists, _ = bandit
    found = estimates(change(rows).assign(propensity=lambda r: r.propensity * 90 / 63), lists)
    for name in ("ips", "snips", "direct", "doubly_robust", "lift"):
        assert found[name].value is None
        assert "overlap is too poor" in found[name].note and cause in found[name].note


def test_position_corrected_metrics_equal_their_definitions(spark):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"slate": np.arange(800).repeat(4), "position": np.tile([1, 2, 3, 4], 800)})
    rows = rows.assign(user_id=(rows.slate // 2).astype(str), score=rng.random(3200))
    rows = rows.assign(seen=1 / rows.position, least_seen=rows.position**-2.0, most_seen=1.0)
    rows["label"] = (rng.random(3200) < rows.score * rows.seen).astype(int)
    liked, frame = rows.label / rows.seen, events(spark, rows)

    rank = rows.groupby("user_id").score.rank(ascending=False)
    found = corrected_ranking(frame)
    assert found["corrected_recall@5"].value == pytest.approx(liked[rank <= 5].sum() / liked.sum())
    gain = (liked / np.log2(rank + 1))[rank <= 5].sum() / liked.sum()
    assert found["corrected_dcg@5"].value == pytest.approx(gain)


def test_intervals_by_user_cover_the_truth_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(200):
        rows = rng.integers(1, 30, 150)
        totals = resampled(pd.DataFrame({"n": rows, "c": rng.binomial(rows, rng.beta(1, 3, 150))}))
        _, low, high, _ = estimate(totals.c / totals.n)
        covered += low < 0.25 < high
    assert 181 <= covered <= 197


def test_the_read_out_of_a_test(spark):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"user": rng.integers(1500, size=20_000), "day": rng.choice(["d1", "d2"], 20_000)}
    )
    rows["arm"] = np.where(rows.user % 5 < 3, "Control", "[new]")
    keen = rng.beta(2, 6, 1500)[rows.user] * np.where(rows.arm == "Control", 1, 1.3)
    rows = rows.assign(label=(rng.random(20_000) < keen).astype(int), user_id=rows.user.astype(str))
    rows.loc[0, "arm"], rows.loc[1, "arm"] = None, ({"Control", "[new]"} - {rows.arm[1]}).pop()
    frame = events(spark, rows)

    found = read_out(frame, None, None)
    lifts = found.lifts.set_index(["day", "arm"])
    for day, own in [*rows.groupby("day"), ("overall", rows)]:
        rates = own.groupby("arm").label.mean()
        assert lifts.lift[day, "[new]"] == pytest.approx(rates["[new]"] / rates["Control"] - 1)
    # The delta method's interval, by user.
    users = rows.groupby(["arm", "user"]).label.agg(["sum", "size"])
    variance = sum(
        ((own["sum"] / own["sum"].sum() - own["size"] / own["size"].sum()) ** 2).sum()
        for _, own in users.groupby("arm")
    )
    _, _, lift, low, high = lifts.loc["overall", "[new]"]
    assert (high - low) / 2 == pytest.approx(1.96 * (1 + lift) * variance**0.5, rel=0.1)
    assert (found.users, found.crossed, found.unassigned) == (
        dict(users.groupby("arm").size()),
        1,
        1,
    )
    exact = binomtest(found.users["Control"], sum(found.users.values())).pvalue
    assert np.log(found.sample_ratio_p) == pytest.approx(np.log(exact), rel=0.02)
    assert "MISMATCH" in found.findings()[0] and "[new] is better than" in found.findings()[-1]
    assert "as planned" in read_out(frame, None, {"Control": 60, "[new]": 40}).findings()[0]
    with pytest.raises(DibError, match="no arm 'control'; did you mean 'Control'"):
        read_out(frame, "control", None)
