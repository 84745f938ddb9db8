from collections import Counter
from dataclasses import replace

import pytest
import torch
from scipy.stats import chisquare

from benchmarks.in_memory import InMemory
from dib_model import sampling
from dib_model.batch import PAIR
from dib_model.collectives import Collectives
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.sampling import Catalogue, Sampled
from dib_model.settings import Settings
from tests.model.cases import LAYOUT, random_batch, totals, trained


def catalogue_of(rows):
    return Catalogue([InMemory(rows)], LAYOUT, Collectives())


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        (3, {(1, 31, 0.1, 0.2)}),
        (2, {(1, 31, 0.2, 0.0), (2, 32, 0.3, 0.4)}),
        (1, {(1, 31, 0.0, 0.0), (2, 32, 0.4, 0.0)}),
        (0, {(1, 34, 0.7, 0.8), (2, 32, 0.0, 0.0), (3, 33, 0.5, 0.6)}),
    ],
)
def test_a_sampled_item_is_as_it_was_in_the_rows_period(period, expected):
    shown = replace(
        random_batch(4),
        item=torch.tensor([1, 2, 3, 1]),
        period=torch.tensor([3, 2, 0, 0]),
        popularity=torch.tensor([0.1, 0.3, 0.5, 0.7], dtype=torch.float64),
        own_popularity=torch.tensor([0.2, 0.4, 0.6, 0.8], dtype=torch.float64),
    )
    shown.ids[:, 1] = torch.arange(31, 35)
    rows = replace(random_batch(60), period=torch.full((60,), period))
    drawn = catalogue_of(shown).draw(rows, 0)
    columns = drawn.item, drawn.ids[:, 1], drawn.popularity, drawn.own_popularity
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == expected
    assert torch.equal(drawn.ids[:, [0, 2]], rows.ids[:, [0, 2]])


@pytest.mark.parametrize(("limit", "span"), [(12 * 8, 1), (50, 2), (30, 4), (5, 8)])
def test_a_large_catalogue_keeps_few_versions_and_none_from_a_rows_future(monkeypatch, limit, span):
    monkeypatch.setattr(sampling, "MAX_VERSIONS", limit)
    rows = replace(random_batch(4000), key=torch.arange(4000), period=torch.arange(4000) % 8)
    rows = replace(rows, clicks=rows.period.float())
    catalogue = catalogue_of(rows)
    assert (catalogue.span, len(catalogue.versions)) == (span, 12 * 8 // span)
    assert torch.equal(catalogue.draw(rows, 0).clicks, (rows.period // span + 1.0) * span - 1)
    in_parts, _ = sampling.merged((rows[at : at + 70] for at in range(0, 4000, 70)), 1)
    assert torch.equal(in_parts.key, catalogue.versions.key)


def test_items_are_drawn_evenly_and_anew_each_epoch():
    rows = replace(random_batch(6000), key=torch.arange(6000))
    first, second = (catalogue_of(rows).draw(rows, salt).item.tolist() for salt in (0, 1))
    pairs = Counter(zip(first, second, strict=True))
    assert len(pairs) == 12 * 12 and chisquare(list(pairs.values())).pvalue > 0.01


def test_each_click_gets_its_negatives():
    rows = random_batch(100)
    clicks = int(rows.label.sum())
    ((batch, count),) = Sampled(InMemory(rows), catalogue_of(rows), 3).batches(100, 0, 0)
    assert (count, len(batch), batch.label.sum()) == (100, 100 + 3 * clicks, clicks)
    ((pairs, _),) = Sampled(InMemory(rows), catalogue_of(rows), 3, True, True).batches(100, 0, 0)
    assert pairs.label.tolist() == [1, 0] * 3 * clicks
    assert torch.equal(pairs.ids[0::2, 0], pairs.ids[1::2, 0])


@pytest.mark.parametrize("settings", [{"sampled_negatives": 3}, {"method": "bpr"}])
def test_probability_is_of_the_logged_rows(settings):
    rows = random_batch(3000, seed=9)
    chance = trained(**settings)[0].predict(rows)[1]
    assert float(chance.mean()) == pytest.approx(float(rows.label.mean()), abs=0.03)


def test_probability_is_corrected_for_dropped_negatives():
    model, rows = Model(Settings(negative_share=0.2, epochs=3), LAYOUT), random_batch(18000)
    kept = rows[(rows.label == 1) | (rows.key % 5 == 0)]
    model.start_from(totals(1))
    fit(model, InMemory(kept[:5000]), InMemory(kept[5000:]), Collectives())
    truth = torch.where(rows.ids[:, 1] % 2 == 0, 0.9, 0.1) / rows.position
    assert (model.predict(rows)[1] - truth).abs().mean() < 0.03


def test_a_model_with_sampled_items_is_blind_to_pair_fields():
    layout, rows = replace(LAYOUT, entities=(*LAYOUT.entities[:3], PAIR)), random_batch(50)
    changed = replace(rows, ids=torch.cat([rows.ids[:, :3], rows.ids[:, 3:].flip(0)], 1))
    for method, is_blind in (("bpr", True), ("plain", False)):
        model = Model(Settings(method=method), layout)
        assert torch.equal(model.predict(rows)[0], model.predict(changed)[0]) == is_blind
