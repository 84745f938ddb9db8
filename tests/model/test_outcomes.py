"""The heads, numbers in fields, and row weights."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch.distributions import Bernoulli, Poisson

from benchmarks.shop import calibration, content
from benchmarks.shop_world import Shop
from dib_model import checkpoint
from dib_model.batch import CLICK, NUMBER_STEP, PADDING, Batch, Head
from dib_model.collectives import Collectives
from dib_model.graphed_step import padded_backward
from dib_model.heads import GIVEN_SHARE, Heads
from dib_model.model import Model
from dib_model.pairs import Pairs
from dib_model.settings import Settings
from dib_model.step import Stepper
from pipelines.stages.export.onnx_model import onnx_faults, write_onnx
from tests.model.cases import LAYOUT, random_batch
from tests.model.shop import every_pair, train_in

HEADS = (Head("buy", CLICK), Head("paid", "buy", is_amount=True), Head("like"))
RICH = replace(LAYOUT, widths=(1, 1, 2, 3), with_numbers=(2, 3), heads=HEADS)


def rich_batch(rows, seed=0):
    batch, generator = random_batch(rows, seed, RICH), torch.Generator().manual_seed(seed)
    batch.ids[:, [3, 5, 6]] = (torch.randn(rows, 3, generator=generator) / NUMBER_STEP).int()
    maturity = torch.rand(rows, 3, generator=generator)
    return replace(batch, outcomes=batch.label[:, None].repeat(1, 3), maturity=maturity)


def random_model(**settings):
    model = Model(Settings(**settings), RICH)
    generator = torch.Generator().manual_seed(0)
    for value in (*model.parameters(), model.table.weight[1:]):
        value.detach().normal_(std=0.2, generator=generator)
    return model


def test_the_losses_are_likelihoods_of_the_chain_and_of_each_link():
    heads, batch = Heads(RICH, 2), rich_batch(50)
    logits, click, look = torch.randn(50, 3), torch.rand(50), torch.rand(50)
    losses, maturity = heads.losses(logits, look.log(), click.log(), batch), batch.maturity.T
    buy, paid, like = logits[:, 0].sigmoid(), logits[:, 1].exp(), logits[:, 2].sigmoid()

    def loss(law, entire, given):
        entire, given = (-law(mean).log_prob(batch.label) for mean in (entire, given))
        return (1 - GIVEN_SHARE) * entire + GIVEN_SHARE * batch.label * given

    since_buying = (maturity[1] / maturity[0]).clamp(max=1)
    expected = [
        loss(Bernoulli, click * buy * maturity[0], buy * maturity[0]),
        loss(Poisson, click * buy * paid * maturity[1], paid * since_buying),
        -Bernoulli(look * like * maturity[2]).log_prob(batch.label),
    ]
    torch.testing.assert_close(losses, torch.stack(expected, 1))
    unknown = replace(batch, maturity=0 * batch.maturity)
    assert not heads.losses(logits, look.log(), click.log(), unknown).any()


@pytest.mark.parametrize("method", ["dib", "dib_published", "cause"])
def test_the_gradient_of_the_numbers_weights_is_the_losss_slope(method):
    model, batch = random_model(method=method, beta=0).double(), rich_batch(40)
    batch = Batch(*(c.double() if c.is_floating_point() else c for c in vars(batch).values()))
    if model.ranker:  # the clicks are kept from training r, so there the slope is not followed
        model.ranker.unit_weights.data.zero_()
    model.heads.click_weight.data.zero_()  # nor may the heads train the click's logit
    stepper = Stepper(model, Collectives(), 100)

    def loss():
        stepper.backward(batch)
        return float(stepper.terms[:-1] @ stepper.method_weights)

    for weight in model.numbers.weights:
        before, slope = loss(), float(weight.grad[0, -1, 0])
        weight.data[0, -1, 0] += 1e-7
        assert (loss() - before) / 1e-7 == pytest.approx(slope, rel=1e-3)


def test_a_row_of_weight_two_counts_as_two_rows_and_padding_as_none():
    stepper, batch = Stepper(random_model(beta=0), Collectives(), 100), rich_batch(10)
    expected, buffer = stepper.backward(Batch.joined([batch, batch[:3]])), stepper.buffer.clone()
    weighted = replace(batch, log_weight=(1.0 + (torch.arange(10) < 3)).log())
    padded = Batch.joined([weighted, rich_batch(6, 1)])
    touched, gradient = padded_backward(stepper, padded, torch.tensor([10]))
    stepper.terms[-1] = buffer[len(stepper.terms) - 1]  # the norm is not weighted
    torch.testing.assert_close(stepper.buffer, buffer)
    order = touched.argsort()[(touched == PADDING).sum() :]
    torch.testing.assert_close((touched[order], gradient[order]), expected)


@pytest.mark.parametrize("settings", [{}, {"method": "dib_published", "cross_layers": 2}], ids=str)
def test_pairs_a_saved_model_and_onnx_give_each_rows_scores(settings, tmp_path):
    model, users, items = random_model(**settings), rich_batch(3, 1).ids, rich_batch(40, 2)
    pairs = Pairs(checkpoint.loads(*checkpoint.dumps(model)), items)
    scores = pairs.scores(users, torch.arange(40)[None], pairs.all(users))
    assert list(scores) == ["score", "score_buy", "score_paid", "score_like"]
    for n, user in enumerate(users):
        ids = torch.where(pairs.is_item_slot, items.ids, user)
        expected = model.predictions(replace(items, ids=ids))
        for name, values in scores.items():
            torch.testing.assert_close(values[n], expected[name].float(), atol=1e-4, rtol=1e-4)
    if settings:  # the pipeline's tests export the default method
        write_onnx(model, tmp_path / "model.onnx")
        assert onnx_faults(model, tmp_path / "model.onnx") == []


def test_a_method_that_cannot_learn_outcomes_has_no_heads():
    assert list(Model(Settings(method="bpr"), RICH).predictions(rich_batch(2))) == [
        "score",
        "probability",
    ]


def test_a_shop_is_ranked_by_revenue_content_and_query():
    shop = Shop(100_000, days=10)
    predict = train_in(shop)
    today = predict(shop.log[shop.log.time >= shop.last_day])
    assert list(calibration(shop, today).values()) == pytest.approx([1, 1], abs=0.12)

    pairs = predict(every_pair(shop))
    by_clicks, by_revenue = (
        shop.revenue(top.customer, top.sku).mean()
        for name in ("score", "score_revenue")
        for top in [pairs.sort_values(name).groupby("customer").tail(20)]
    )
    assert by_revenue > 1.15 * by_clicks
    searched = predict(every_pair(shop, 1).assign(query="Lamps"))
    found = content(shop, pd.concat([pairs, searched.assign(query="lamps")], ignore_index=True))
    assert found["new_items_spearman"] > 0.9
    assert found["searched_category_percentile"] > 0.8
