"""The objective, caps, exploration and the most popular list, each alone."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from chispa import assert_df_equality
from hypothesis import given
from hypothesis import strategies as st
from pyspark.sql import functions as F

from dib_model.ranking import top, within_caps
from pipelines.runtime.errors import DibError
from pipelines.stages.evaluate.most_popular import popular_ranks
from pipelines.stages.recommend import stage
from pipelines.stages.recommend.exploration import explored
from pipelines.stages.recommend.objective import evaluate, split_objective
from tests.pipeline.logs import make_config

OBJECTIVES = [
    "score_buy * price",
    "-price + SCORE / (1 + score_buy) - 2",
    "pow(score, 0.5) * sqrt(score_buy) * ln(1 + price * score) + exp(-abs(score - 0.5))",
    "if(kind = 'a' AND score > 0.5, score_buy, least(score, price, 0.4))",
    "CASE kind WHEN 'a' THEN score WHEN 'b' THEN greatest(score_buy, price) END",
    "CASE WHEN score <= 0.3 OR price > 1 THEN 0 ELSE score * length(kind) END",
]


def test_an_objective_has_the_value_that_spark_gives_it(spark):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((60, 3)) * [1, 1, 2], columns=["score", "score_buy", "price"])
    table = table.assign(
        kind=rng.choice(["a", "b", "cc"], 60), price=table.price.where(table.price > 0.2)
    )
    rows = spark.createDataFrame(table).replace(float("nan"), None)
    for text in OBJECTIVES:
        objective = split_objective(text, ["score", "score_buy"])
        parts = {name: F.expr(sql).cast("double") for name, sql in objective.terms.items()}
        columns = rows.withColumns(parts | {"expected": F.expr(text)}).drop("kind").toPandas()
        values = {
            name: torch.tensor(column.to_numpy(np.float32)) for name, column in columns.items()
        }
        found = evaluate(objective.formula, values)
        torch.testing.assert_close(found, values["expected"], equal_nan=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "score *"}, "is not a SQL expression"),
        ({"objective": "score; DROP TABLE events"}, "recommend.objective: "),
        ({"objective": "score * (SELECT max(price) FROM items)"}, "one expression over"),
        ({"objective": "score_purchase * price"}, "has no score in it; the scores are score"),
        ({"objective": "round(score, 1)"}, "cannot compute"),
        ({"where": "in_stock) OR (true"}, "recommend.where: "),
        ({"where": "price > avg(price)"}, "one expression over"),
        ({"context": {"surfce": "home"}}, "did you mean 'surface'"),
    ],
)
def test_a_wrong_rule_is_refused_without_spark(tmp_path, settings, message):
    config = make_config(tmp_path, {"context": "surface"}, recommend=settings)
    with pytest.raises(DibError, match=message):
        stage.depends_on(config, ())


@given(st.lists(st.floats(width=32, allow_nan=False).filter(bool), min_size=1))
def test_values_of_either_sign_are_put_in_order(numbers):
    expected = sorted(range(len(numbers)), key=lambda n: -numbers[n])
    assert top(torch.tensor([numbers]), 99)[0].tolist() == expected[:99]


@given(st.integers(0, 999), st.integers(1, 8))
def test_caps_pass_over_the_items_of_a_full_group(seed, k):
    rng, caps = np.random.default_rng(seed), [2, 3]
    allowed, groups = rng.random((4, 12)) < 0.8, rng.integers(3, size=(4, 12, 2))
    taken = within_caps(torch.tensor(allowed), torch.tensor(groups), caps, k)
    for user in range(4):
        expected = []
        for option in np.flatnonzero(allowed[user]):
            if ((groups[user, expected] == groups[user, option]).sum(0) < caps).all():
                expected.append(option)
        assert taken[user].nonzero().flatten().tolist() == expected[:k]


@pytest.mark.parametrize("item_count", [4, 7])
def test_each_item_takes_each_place_as_often_as_its_propensity_says(item_count):
    rng, ranked, draws = np.random.default_rng(0), np.array([3, 0, 2]), 20_000
    counts = Counter()
    for _ in range(draws):
        items, propensity, _ = explored(ranked, np.array([1]), item_count, 0.4, rng)
        assert len(set(items) - {1}) == 3
        counts.update(zip(range(3), items, propensity, strict=True))
    assert len(counts) == 3 * (item_count - 1)
    for (_, _, chance), count in counts.items():
        assert abs(count - draws * chance) < 4 * (draws * chance) ** 0.5


def test_the_popular_list_leaves_out_each_users_excluded_items(spark):
    popular = spark.createDataFrame([("a", 1), ("b", 2), ("c", 3)], "item_id string, rank int")
    excluded = spark.createDataFrame([("u", "a"), ("u", "a"), ("v", "c")], ["user_id", "item_id"])
    rows = [("u", "c", 2), ("u", "a", None), ("v", "b", 2), ("w", "c", 3), ("w", "z", None)]
    expected = spark.createDataFrame(rows, "user_id string, item_id string, rank int")
    found = popular_ranks(expected.drop("rank"), popular, excluded).select(expected.columns)
    assert_df_equality(found, expected, ignore_row_order=True)
