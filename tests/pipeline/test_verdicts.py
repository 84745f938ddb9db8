"""The lift on slates against the truth, on logs that mislead a simpler estimate."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F
from scipy.special import expit

from benchmarks.coverage import click_rate, events
from pipelines.io.names import REQUEST
from pipelines.stages.evaluate.auc_gain import auc_gain
from pipelines.stages.evaluate.bootstrap import Estimate
from pipelines.stages.evaluate.slate_lift import Slates, slate_sample
from pipelines.stages.stats.positions import SCHEMA, position_stats
from pipelines.stages.stats.settings import Stats
from pipelines.tools.demo.world import SLATE, World
from pipelines.tools.report.bias import attention_figure
from pipelines.tools.report.findings import answer, in_auc

# The ranker knows more than the model does, so the model's order loses clicks.
PERSONAL = World(rows=80_000, seed=1001, skill=4, promotions=0.2, private=0.8, surfaces=3)


def judged(spark, world, is_anonymous=lambda log: log.slate_id < 0):
    """The last day's slates, whose rows are milliseconds apart, and their true lift.

    The model knows the user's and the item's part of relevance. Only anonymous rows name their
    request."""
    log = world.whole_log()
    log["time_ms"] += 3 * log.slot
    tastes = np.concatenate([world.users(block).taste for block in range(world.blocks)])
    scores = expit(world.items().appeal + tastes @ world.items().taste.T)
    is_last = log.day == world.days - 1
    found = position_stats(events(spark, log[~is_last], scores, True), [world.last_day], Stats())
    curves = pa.Table.from_pylist(found, SCHEMA).to_pandas()

    anonymous = F.col(REQUEST).isin(list(map(str, set(log.slate_id[is_anonymous(log) & is_last]))))
    day = events(spark, log[is_last], scores, True).withColumn("anonymous", anonymous)
    day = day.withColumns(
        {
            "user_id": F.when(~anonymous, F.col("user_id")),
            REQUEST: F.when(anonymous, F.col(REQUEST)),
            "new_items": F.lit(False),
        }
    )
    slates = Slates(slate_sample(day, is_last.sum(), "anonymous", "new_items"), curves, Stats())

    def truth(where=True):
        rows = log[is_last & ~log.is_uniform & ~log.get("is_shuffled", log.slot < 0) & where]
        relevance = rows.relevance.to_numpy().reshape(-1, SLATE)
        order = np.argsort(-scores[rows.user_id, rows.item_id].reshape(-1, SLATE))
        reordered = click_rate(world, rows, np.take_along_axis(relevance, order, 1))
        return reordered / click_rate(world, rows, relevance) - 1

    return SimpleNamespace(slates=slates, truth=truth, log=log, curves=curves)


@pytest.fixture(scope="module")
def personal(shared_spark):
    return judged(shared_spark, PERSONAL, lambda log: log.slate_id % 6 == 0)


def test_a_model_that_loses_to_a_personal_ranker_is_not_called_better(personal):
    lift, truth = personal.slates.estimates()["lift"], personal.truth()
    assert truth < 0 and lift.verdict != "better"
    assert lift.low < truth < lift.high < truth + 0.2


def test_rows_logged_moments_apart_and_anonymous_requests_are_all_judged(personal):
    log, found = personal.log, personal.slates.estimates_by_slice(["home", "search"])
    ranked = (log.day == PERSONAL.days - 1) & ~log.is_uniform
    assert found["reordered"]["rows"].value == ranked.sum()
    for name, where in (
        ("anonymous", log.slate_id % 6 == 0),
        ("context=search", log.surface == "search"),
    ):
        own = found[f"reordered/{name}"]
        assert own["rows"].value == (ranked & where).sum()
        assert own["lift"].low < personal.truth(where) < own["lift"].high


def test_each_surface_has_its_own_attention(personal):
    for context, truth in (("carousel", 10**-0.3), ("search", 10**-1.7)):
        curve = personal.curves.query("context == @context").set_index("position")
        ((figure, meaning),) = attention_figure(curve, f" in {context}")
        low, high = (float(end.rstrip("%")) / 100 for end in figure.split(" to "))
        assert low - 0.005 <= truth <= high + 0.005 and high < 3 * truth + 0.03
        assert meaning.endswith(f"reaches position 10 in {context}")


def test_rows_in_no_known_slate_are_owned_up_to(personal):
    sample = personal.slates.sample
    unknown = sample.assign(slate=sample.slate.where(~sample.anonymous))
    lift = replace(personal.slates, sample=unknown).estimates()["lift"]
    share = sample.anonymous[~sample.is_random].mean()
    assert f"without the {share:.0%} of rows in no known slate" in lift.note


def test_a_log_that_cannot_tell_gets_no_number_and_is_told_what_would(personal):
    blind = personal.curves.assign(repeat_error=5.0, random_error=5.0)
    slates = replace(personal.slates, curves=blind)
    assert slates.estimates()["lift"].value is None
    subject = SimpleNamespace(
        slates=slates,
        pooled_days=[PERSONAL.last_day],
        day=PERSONAL.last_day,
        # As an earlier dib stored it.
        metrics={("lists", "lift"): Estimate(0.2, 0.03, 0.39, "estimated propensities")},
        record=None,
        compared_by=pd.DataFrame(),
        config=SimpleNamespace(train=None),
    )
    found = answer(subject)
    assert found.headline.startswith("The log cannot tell")
    assert "of requests in random order" in found.next_step and " days" in found.next_step
    assert [finding.word for finding in found.against_ranker] == ["unknown"]


def test_the_interval_holds_where_people_click_on_trust_and_leave_after_a_click(spark):
    world = World(rows=80_000, seed=1002, trust=0.15, leaving=0.6, shuffled_share=0.05)
    found = judged(spark, world)
    lift = found.slates.estimates()["lift"]
    assert lift.low < found.truth() < lift.high and lift.high - lift.low < 0.3
    assert "stop reading after a click" in found.slates.crowding()


def test_a_gain_from_a_handful_of_requests_is_no_verdict():
    label = np.tile([1, 0, 0, 0, 1], 7)
    rows = pd.DataFrame({"bucket": np.arange(7).repeat(5), "label": label})
    gain = auc_gain(rows.assign(score=label, other=1 - label))
    assert (gain.value, gain.verdict) == (1, "tie")
    assert in_auc("", gain, "").word == "unknown"
