"""When a night continues the last model, and what it starts from."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.in_memory import InMemory
from dib_model import checkpoint
from dib_model.batch import ITEM_ID, OTHER, USER_ID
from dib_model.collectives import Collectives
from dib_model.loop import continue_training, fit
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.validation import auc
from dib_serving.encoder import Encoder, Field
from dib_serving.kinds.base import hashed
from pipelines.engine.ledger import Record
from pipelines.engine.serving import ModelKey
from pipelines.runtime.days import span
from pipelines.stages.train.continuing import (
    Lineage,
    lineage_settings,
    predecessor,
    take_over,
)
from pipelines.stages.train.store import save_part
from tests.pipeline.logs import make_config

MONDAY, SETTINGS = date(2026, 3, 2), Settings(epochs=3, batch_size=64)
PREVIOUS, WINDOW = ModelKey(MONDAY, "0"), span(MONDAY, -10, -1)


def encoder_of(item_count):
    users, items = (np.sort(hashed(pa.array(map(str, range(n))))[0]) for n in (20, item_count))
    fields = [Field("user", "categorical"), Field("item", "categorical"), Field("size", "numeric")]
    values = [users, items, np.array([0.3, 0.6])]
    return Encoder(fields, values, [1, 1, 1], np.zeros(0, np.int64), [USER_ID, ITEM_ID, OTHER])


def rows(encoder, item_count, seed=0):
    """Even items are liked. Some users are null, and some are in no vocabulary."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(24, size=2000), rng.integers(item_count, size=2000)
    table = {
        "user": pa.array(user.astype(str), mask=user == 23),
        "item": item.astype(str),
        "size": rng.random(2000),
        "_label": 1 * (rng.random(2000) < np.where(item % 2, 0.1, 0.8)),
        "_item": item,
        "_key": rng.integers(2**62, size=2000),
    }
    return encoder.batch(pa.table(table))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    config, encoder = make_config(tmp_path_factory.mktemp("continuing")), encoder_of(10)
    model, folder = Model(SETTINGS, encoder.layout), PREVIOUS.folder(config.warehouse)
    fit(model, *(InMemory(rows(encoder, 10, seed)) for seed in (1, 2)), Collectives())
    save_part(folder, "encoder", *encoder.dumps())
    save_part(folder, "model", *checkpoint.dumps(model))
    Lineage(
        settings=lineage_settings(config), days=dict.fromkeys(WINDOW, "as learned"), last_time=0
    ).save(folder)
    return config, model


def test_it_starts_as_the_last_model_scores_and_then_learns_the_new_items(stored):
    (config, earlier), encoder = stored, encoder_of(16)
    model, new = Model(SETTINGS, encoder.layout), rows(encoder, 16)
    take_over(model, encoder, PREVIOUS.folder(config.warehouse))
    before = earlier.predict(rows(encoder_of(10), 16))
    torch.testing.assert_close(model.predict(new), before)
    assert model.table.squares.sum() == pytest.approx(float(earlier.table.squares.sum()))

    (epoch,) = continue_training(model, InMemory(new), 6000, Collectives())
    assert epoch.validation_auc == pytest.approx(auc(before[1], new.label), abs=1e-3)
    later = rows(encoder, 16, seed=3)
    score, chance = model.predict(later)
    assert auc(score[later.item >= 10], later.item[later.item >= 10] % 2 == 0) > 0.95
    assert chance.mean() == pytest.approx(float(later.label.mean()), abs=0.03)


@pytest.mark.parametrize(
    ("changes", "left_out", "restated", "reason"),
    [
        ({"workers": 2}, [MONDAY], 5, None),
        ({"dim": 8}, [], 0, "has other settings"),
        ({}, [date(2026, 3, 1)], 0, "has learned from 2026-03-01"),
        ({}, [], 6, "2026-02-24 to 2026-03-01 changed"),
    ],
)
def test_a_model_is_continued_only_while_what_it_learned_holds(
    stored, changes, left_out, restated, reason
):
    config = stored[0].model_copy(update={"train": replace(stored[0].train, **changes)})
    features = {
        day: Record(
            "corrected" if (MONDAY - day).days <= restated else "as learned", 7, {}, None, {}
        )
        for day in WINDOW
    }
    found = predecessor(config, PREVIOUS, features, left_out)
    assert reason in found if reason else found[2:] == (SETTINGS, 70)
