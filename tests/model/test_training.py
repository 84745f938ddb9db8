import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import SafetensorError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.in_memory import InMemory
from dib_model import checkpoint
from dib_model.batch import NULL, UNSEEN
from dib_model.collectives import Collectives
from dib_model.loop import logits_and_labels
from dib_model.model import Model
from dib_model.settings import Settings
from dib_model.step import DivergedError, Stepper
from dib_model.validation import auc, counted, platt, validate
from pipelines.stages.train.store import load_model
from tests.model.cases import LAYOUT, random_batch, trained

RELEASED = Path(__file__).parent / "released"


def test_a_step_changes_only_the_rows_that_it_touches():
    model, batch = Model(Settings(), LAYOUT), random_batch(3)
    before = model.table.weight.clone()
    Stepper(model, Collectives(), epoch_rows=3).step(batch, 3)
    changed = (model.table.weight != before).any(1).nonzero().flatten()
    assert changed.tolist() == batch.ids.unique().tolist()[1:]  # less the padding


def test_only_touched_rows_travel():
    class Counting(Collectives):
        def exchange(self, sums, gathers):
            sent.append(sum(t.numel() for t in [*sums.values(), *gathers.values()]))
            return super().exchange(sums, gathers)

    sent = []
    for last_field in (8, 100_000):
        model = Model(Settings(), replace(LAYOUT, sizes=(*LAYOUT.sizes[:-1], last_field)))
        Stepper(model, Counting(), epoch_rows=100).step(random_batch(5), 5)
    assert sent[0] == sent[1]


def test_the_published_dibs_score_ignores_r_and_the_position():
    (model, _), batch = trained(method="dib_published"), random_batch(100)
    score, chance = model.predict(batch)
    model.table.weight[1:, model.method.blocks[0] :] = 9
    moved_score, moved_chance = model.predict(replace(batch, position=batch.position * 0 + 3))
    assert torch.equal(score, moved_score)
    assert (moved_chance < chance)[batch.position < 3].all()


def test_null_and_unseen_values_score_like_an_average_one():
    (model, _), batch = trained(), random_batch(500)
    score, liked = model.predict(batch)[0], batch.ids[:, 1] % 2 == 0
    for row in (NULL, UNSEEN):
        batch.ids[:, 1] = LAYOUT.offsets[1] + row
        assert (
            score[~liked].mean() + 0.1 < model.predict(batch)[0].mean() < score[liked].mean() - 0.1
        )


def test_early_stopping_keeps_the_best_epoch():
    model, history = trained(rows=150, epochs=50, refit=False, embedding_prior=0, batch_size=16)
    losses = [epoch.validation_logloss for epoch in history]
    assert len(losses) < 50 and losses[-1] > min(losses)
    found = logits_and_labels(model, InMemory(random_batch(150, 2)), Collectives())
    assert validate(*found).logloss == pytest.approx(min(losses))


def test_the_maximised_term_stays_bounded():
    _, history = trained(
        method="dib_published", rows=300, epochs=30, patience=30, gamma=0.6, alpha=0.01
    )
    assert max(epoch.terms["H(y|r)"] for epoch in history) < 0.8


def test_a_loss_that_is_not_finite_fails():
    with pytest.raises(DivergedError):
        trained(learning_rate=1e30)


def test_a_loaded_model_scores_a_row_alike_in_any_company():
    (model, _), batch = trained(cross_rank=None), random_batch(77)
    loaded = checkpoint.loads(*checkpoint.dumps(model))
    for rows in (slice(0), slice(5, 6), slice(13, 70)):
        for ours, theirs in zip(model.predict(batch), loaded.predict(batch[rows]), strict=True):
            assert torch.equal(ours[rows], theirs)


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("format4-dib", [0.929696, 0.934835, 0.902719, 0.494562, 0.905716, 0.324292]),
        ("format4-plain", [0.931317, 0.934386, 0.901935, 0.493561, 0.904378, 0.323178]),
    ],
)
def test_a_model_of_the_released_format_scores_as_it_did(folder, expected):
    found = torch.cat(load_model(str(RELEASED / folder)).predict(random_batch(3)))
    assert found.tolist() == pytest.approx(expected, abs=1e-6)


def test_loading_runs_no_stored_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    shutil.copy(RELEASED / "format4-dib/model.json", tmp_path)
    torch.save(Trap(), tmp_path / "model.safetensors")
    with pytest.raises(SafetensorError):
        load_model(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1))
def test_auc_equals_scikit_learn(pairs):
    score, label = torch.tensor(pairs).T
    expected = roc_auc_score(label, score) if len(label.unique()) == 2 else None
    assert auc(score, label) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0.2, 30])
def test_calibration_equals_logistic_regression(scale):
    torch.manual_seed(0)
    truth = torch.randn(50_000)
    label, logit = torch.rand(50_000) < (truth - 2).sigmoid(), truth * scale
    oracle = LogisticRegression(C=1e9, tol=1e-9).fit(logit[:, None].double(), label)
    expected = [oracle.coef_.item(), oracle.intercept_.item()]
    assert platt(logit, label).tolist() == pytest.approx(expected, rel=0.01)


def test_counts_of_rounded_logits_give_the_metrics_of_the_rows():
    torch.manual_seed(0)
    logit = torch.randn(400_000, dtype=torch.float64) / 3 - 3
    label = (torch.rand(400_000) < logit.sigmoid()).double()
    parts = torch.stack([logit, label, torch.ones_like(label)], 1).split(150_000)
    counts = counted(torch.cat([counted(part) for part in parts]))
    assert len(counts) < 50_000 and counts[:, 2].sum() == 400_000
    found = validate(*counts.T)
    chance = (found.calibration[0] * logit + found.calibration[1]).sigmoid()
    assert found.auc == pytest.approx(roc_auc_score(label, logit), abs=1e-6)
    assert found.logloss == pytest.approx(log_loss(label, chance), abs=1e-6)


def test_calibration_on_logits_that_are_all_alike_ignores_the_logit():
    slope, intercept = platt(torch.zeros(1000), torch.arange(1000) < 300)
    assert (slope, intercept.sigmoid()) == (0, pytest.approx(0.3, abs=0.01))


def test_the_package_needs_no_spark():
    program = "import sys, dib_model.loop; assert not {'pyspark', 'pydantic'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
