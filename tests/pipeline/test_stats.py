from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from pipelines.io.names import CONTEXT, SHUFFLED
from pipelines.stages.stats.conformity import estimate
from pipelines.stages.stats.curves import with_curve
from pipelines.stages.stats.items import item_stats
from pipelines.stages.stats.positions import position_stats
from pipelines.stages.stats.settings import Stats
from tests.pipeline.logs import DAY

TRUTH = 1 / np.arange(1, 6)


def timely(events):
    return events.withColumn("click_time", F.lit(None).cast("timestamp"))


def test_item_statistics_on_a_worked_case(spark):
    def rows(age, item, shown, clicks, uniform=False):
        return [(DAY - timedelta(age), item, int(n < clicks), uniform) for n in range(shown)]

    events = [
        *rows(2, "a", 8, 1) + rows(2, "b", 4, 4) + rows(2, "c", 1, 1),
        *rows(1, "a", 8, 4) + rows(1, "b", 5, 2),
        *rows(0, "b", 50, 50) + rows(4, "b", 50, 50) + rows(1, "c", 50, 50, uniform=True),
    ]
    frame = spark.createDataFrame(
        events, "event_date date, item_id string, label int, uniform boolean"
    )
    found = item_stats(timely(frame), [DAY], Stats(window_days=3, min_propensity=0.3)).collect()
    assert {row.item_id: list(row[2:]) for row in found} == {
        "a": [16, 5, 1.0, 1.0, 1.0],
        "b": [9, 6, 0.5, 0.5 + 0.5 * (0.5 - 1), (9 / 16) ** 0.5],
        "c": [1, 1, 0.0, 1e-9, 0.3],
    }


def slates(users, personal, uniform_share, count=12_000):
    """A ranker that puts good items first: good for everyone, or also for this user."""
    rng = np.random.default_rng(0)
    user = rng.integers(users, size=count)
    item = rng.random((count, 20)).argsort(1)[:, :5]
    logit = rng.normal(size=20)[item] + personal * rng.normal(size=(users, 20))[user[:, None], item]
    uniform = rng.random(count) < uniform_share
    order = (-logit * ~uniform[:, None] + rng.normal(size=logit.shape)).argsort(1)
    chance = TRUTH / (1 + np.exp(-np.take_along_axis(logit, order, 1)))
    return pd.DataFrame(
        {
            "event_date": date(2026, 3, 3),
            "user_id": user.repeat(5).astype(str),
            "item_id": np.take_along_axis(item, order, 1).ravel().astype(str),
            "position": np.tile(np.arange(5), count),
            "label": (rng.random(chance.shape) < chance).ravel().astype(int),
            "uniform": uniform.repeat(5),
        }
    )


@pytest.mark.parametrize(
    "log",
    [(100_000, 0, 0), (60, 1.5, 0), (100_000, 1.5, 0.3)],
    ids=["good items first", "personal, with repeats", "personal, with uniform rows"],
)
def test_the_ranker_does_not_distort_examination(spark, log):
    events = slates(*log)
    rate = events.groupby("position").label.mean().to_numpy()
    assert rate[-1] / rate[0] < 0.6 * TRUTH[-1]
    found = position_stats(timely(spark.createDataFrame(events)), [DAY], Stats())
    assert [row["examination"] for row in found] == pytest.approx(TRUTH, rel=0.12)


def test_items_that_never_move_fall_back_to_click_rates(spark):
    rows = [
        (date(2026, 3, 3), None, str(p), p, int(n < 400 // p), False)
        for p in (1, 4)
        for n in range(1000)
    ]
    schema = (
        "event_date date, user_id string, item_id string, position int, label int, uniform boolean"
    )
    found = position_stats(timely(spark.createDataFrame(rows, schema)), [DAY], Stats())
    assert [row["examination"] for row in found] == pytest.approx([1, 0.25], rel=0.01)
    assert [(row["impressions"], row["clicks"]) for row in found] == [(1000, 400), (1000, 100)]


@pytest.mark.parametrize("power", [0, 0.3])
def test_conformity_is_told_from_quality(power):
    rng = np.random.default_rng(0)
    quality, exposure = rng.uniform(0.05, 0.6, 300), 300 * rng.lognormal(0, 1, (9, 300))
    popularity, clicks = [np.ones(300)], []
    for shown in exposure:
        clicks.append(rng.poisson(shown * quality * (popularity[-1] + 0.01) ** power))
        popularity.append(clicks[-1] / clicks[-1].max())
    found = estimate(np.array(clicks[1:]), exposure[1:], np.array(popularity[1:-1]), exposure[:-1])
    assert found == pytest.approx(power, abs=0.02 if power else 0)


def test_each_context_has_its_curve_and_a_small_one_stays_near_the_pooled_one(spark):
    steep = slates(100_000, 0, 0, 8000).assign(**{CONTEXT: "list"})
    # Dropping clicks at random flattens or steepens a curve, and leaves the ranker as it is.
    kept = np.random.default_rng(1).random(len(steep)) < 0.2 / TRUTH[steep.position]
    flat = steep.assign(label=steep.label * kept, **{CONTEXT: "grid"})
    rare = steep[:50].assign(**{CONTEXT: "rare"})
    events = timely(spark.createDataFrame(pd.concat([steep, flat, rare]).assign(user_id="u")))
    events = events.withColumn("user_id", F.lit(None).cast("string"))
    found = pd.DataFrame(position_stats(events, [DAY], Stats())).fillna({"context": "all"})
    curves = found.pivot(index="position", columns="context", values="examination")
    assert list(curves.list) == pytest.approx(TRUTH, rel=0.12)
    assert list(curves.grid) == pytest.approx([1] * 5, rel=0.2)
    assert list(curves.rare) == pytest.approx(list(curves["all"]), rel=0.6)

    rows = [(DAY, 4, context) for context in ("grid", "new", None)]
    asked = spark.createDataFrame(rows, f"event_date date, position int, {CONTEXT} string")
    table = spark.createDataFrame(found.replace({"all": None}))
    seen = with_curve(asked, table, {"seen": "examination"}, Stats()).toPandas().seen
    assert list(seen) == list(curves.loc[4, ["grid", "all", "all"]])


def test_shuffled_rows_correct_a_personal_ranker_as_uniform_ones_do(spark):
    events = slates(100_000, 1.5, 0.3).rename(columns={"uniform": SHUFFLED}).assign(uniform=False)
    found = position_stats(timely(spark.createDataFrame(events)), [DAY], Stats())
    assert [row["examination"] for row in found] == pytest.approx(TRUTH, rel=0.12)
