"""The default against the truth of simulated worlds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.in_memory import batch_of, fitted, layout_of
from dib_model.model import Model
from dib_model.settings import Settings
from pipelines.tools.demo.world import SURFACES, World
from tests.model.cases import LAYOUT, random_batch, trained
from tests.model.worlds import Simulated

PROMOTING = World(rows=50_000, seed=7, uniform_share=0)
GOOD = replace(PROMOTING, skill=3, promotions=0, private=0.4, feedback=0)


def default_and_plain(world, **options):
    log = Simulated(world, **options)
    default, plain = log.fitted(), log.fitted(method="plain")
    return log.top_pick(default), log.top_pick(plain), default


def test_under_a_good_ranker_the_default_believes_it_and_does_not_trail_plain():
    default, plain, model = default_and_plain(GOOD)
    assert default >= max(plain, 0.7)
    assert model.ranker.weights[0] > 0.2


def test_under_a_promoting_ranker_the_default_doubts_it_and_beats_plain():
    default, plain, model = default_and_plain(replace(PROMOTING, promotions=2, position_bias=1.5))
    assert default > plain + 0.1
    assert abs(model.ranker.weights[2]) < 0.2


def test_without_positions_the_copy_learns_from_what_was_shown_and_from_the_rankers_score():
    world = replace(GOOD, uniform_share=0.05)
    default, plain, _ = default_and_plain(world, has_positions=False)
    hinted = Simulated(world, has_positions=False, ranker_score=lambda log: log.relevance)
    assert hinted.top_pick(hinted.fitted()) > default > plain + 0.05


def test_each_context_gets_its_own_curve():
    model = Simulated(replace(PROMOTING, surfaces=3, skill=0, promotions=0)).fitted()
    truth = np.array([top * np.arange(1.0, 11) ** -steepness for _, top, steepness in SURFACES])
    found = model.attention.log_examination()[:, 1:].exp().detach().numpy()
    assert found / found[0, 0] == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize("leaving", [0, 0.8])
def test_the_share_who_leave_after_a_click_is_found(leaving):
    model = Simulated(replace(PROMOTING, position_bias=0.2, leaving=leaving)).fitted()
    assert model.attention.leaving().item() == pytest.approx(leaving, abs=0.12)


def test_trust_is_found_at_the_top_and_only_where_there_is_some():
    trusting, wary = (
        Simulated(replace(PROMOTING, trust=trust)).fitted().attention.trust_logit().sigmoid()
        for trust in (0.4, 0)
    )
    assert trusting[1] > 0.2 > wary[1] and trusting[10] < trusting[1] / 2


def test_nothing_about_how_a_row_was_shown_reaches_its_score():
    (model, _), rows = trained(), random_batch(100)
    ones = torch.ones(100)
    knowing = replace(rows, label=1 - rows.label, after_click=ones, ranker_score=ones / 3)
    assert all(map(torch.equal, model.predict(rows), model.predict(knowing), strict=True))
    moved = replace(rows, position=rows.position.flip(0), uniform=1 - rows.uniform, shuffled=ones)
    assert torch.equal(model.predict(rows)[0], model.predict(moved)[0])


def test_clicks_never_change_the_copy_and_random_orders_teach_it_no_order():
    model, rows = trained()[0], replace(random_batch(50), uniform=torch.zeros(50))
    blocks = [block.requires_grad_() for block in model.blocks(rows.ids)]
    clicks, copy = model.terms(blocks, rows, served_only=False)
    assert not torch.autograd.grad(clicks.sum(), blocks[-1], materialize_grads=True)[0].any()
    assert torch.autograd.grad(copy.sum(), blocks[-1])[0].any()
    g, ones = torch.zeros(50), torch.ones(50)
    assert model.ranker.order_error(g, rows).all()
    for kind in ("uniform", "shuffled"):
        assert not model.ranker.order_error(g, replace(rows, **{kind: ones})).any()


def test_plain_corrects_nothing_whatever_the_other_settings_say():
    model = Model(Settings(method="plain", position_term=True, conformity=0.5), LAYOUT)
    torch.testing.assert_close(*model.predict(random_batch(20)))


@pytest.mark.parametrize("method", ["dib", "plain"])
def test_items_first_shown_on_the_last_of_28_days_are_told_apart(method):
    """Even items are liked. The last 20 of the 60 are new."""
    rng, layout = np.random.default_rng(0), layout_of(50, 60)

    def day_rows(count, items):
        item = rng.integers(items, size=count)
        label = rng.random(count) < np.where(item % 2, 0.1, 0.5)
        return batch_of(layout, rng.integers(50, size=count), item, label=label)

    model = fitted(layout, day_rows(27 * 3000, 40), day_rows(3000, 60), method=method, epochs=2)
    score = model.predict(batch_of(layout, [0] * 60, range(60)))[0].view(30, 2)
    gap = score[:, 0] - score[:, 1]
    assert gap[:20].mean() == pytest.approx(0.4, abs=0.05)
    assert gap[20:].mean() > 0.2


def test_pds_scores_stay_near_one_so_that_popularity_cannot_explain_every_click():
    """Item n is clicked 1 / (n + 1) as often as the first, whoever the user is."""
    rng, layout, popularity = np.random.default_rng(0), layout_of(200, 300), 1 / np.arange(1, 301)

    def clicks(count):
        item = rng.choice(300, count, p=popularity / popularity.sum())
        user, label = rng.integers(200, size=count), np.ones(count)
        return batch_of(layout, user, item, label=label, own_popularity=popularity[item])

    model = fitted(layout, clicks(5000), clicks(1000), method="pd", popularity_power=0.16)
    score = model.predict(batch_of(layout, [0] * 300, range(300)))[0]
    assert score.median() == pytest.approx(1, abs=0.25)
    assert score[:10].mean() > 2 * score[100:].mean()
