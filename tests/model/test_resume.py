"""Checkpoints, and embeddings that another model trained."""

from itertools import cycle

import pytest
import torch

from benchmarks.in_memory import InMemory
from dib_model import checkpoint
from dib_model.collectives import Collectives
from dib_model.embedding import Shards
from dib_model.loop import fit
from dib_model.model import Model
from dib_model.refit import trained as refitted
from dib_model.settings import Settings, modules_in
from tests.model.cases import LAYOUT, Kept, random_batch, trained


# Four steps an epoch: a stop within the first, at its end, and within the second.
@pytest.mark.parametrize(
    ("backbone", "method", "stop"),
    list(zip(cycle(modules_in("backbones")), modules_in("methods"), cycle([1, 3, 5, 5]))),
)
def test_a_resumed_training_ends_the_same_to_the_bit(backbone, method, stop):
    settings = {"rows": 256, "epochs": 2, "backbone": backbone, "method": method}
    whole, history = trained(checkpoints=(first := Kept()), **settings)
    second = Kept(*first.saved[stop : stop + 1])
    resumed, again = trained(checkpoints=second, **settings)
    assert second.saved == first.saved[stop + 1 :]
    assert (checkpoint.dumps(resumed), again) == (checkpoint.dumps(whole), history)


def test_a_training_that_starts_again_on_every_row_resumes_too():
    def train(kept):
        settings = Settings(epochs=2, batch_size=64, refit="all")
        data = (InMemory(random_batch(256, seed)) for seed in (1, 2))
        model, _ = refitted(
            lambda own: Model(own, LAYOUT), settings, *data, Collectives(), checkpoints=kept.get
        )
        return checkpoint.dumps(model)

    whole = train(kept := {"first": Kept(), "again": Kept()})
    assert train(later := {name: Kept(own.saved[-2]) for name, own in kept.items()}) == whole
    assert [len(own.saved) for own in later.values()] == [1, 1]


def test_an_inherited_row_that_training_never_touches_is_kept():
    earlier, _ = trained(rows=256)
    model = Model(Settings(epochs=1), LAYOUT)
    absent, source = LAYOUT.offsets[0] + 5, torch.full([LAYOUT.offsets[-1]], -1)
    source[absent] = absent + 1
    model.table.inherit(Shards(3, lambda shard: earlier.table.weight[shard::3]), source)
    rows = random_batch(256)
    data = InMemory(rows[rows.ids[:, 0] != absent])
    fit(model, data, data, Collectives())
    assert model.table.weight[absent].equal(earlier.table.weight[absent + 1])
